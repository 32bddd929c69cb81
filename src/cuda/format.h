// Instantiates every kernel for one storage format.
#pragma once

#include "cuda/channel_kernel.h"
#include "cuda/element_kernel.h"
#include "cuda/launchers.h"

namespace selfgate::cuda {

template <class Stored, template <class> class Activation>
constexpr Launchers::OfActivation LaunchersFor() {
  return {{ElementKernel<math::Forward, Activation, Stored>::Run,
           ElementKernel<math::Backward, Activation, Stored>::Run,
           ElementKernel<math::Gated, Activation, Stored>::Run,
           ElementKernel<math::GatedBackward, Activation, Stored>::Run},
          {ChannelKernel<AffineStep, false, Activation, Stored>::Run,
           ChannelKernel<AffineStep, true, Activation, Stored>::Run}};
}

template <class Stored, template <class> class... Activation>
constexpr Launchers MakeLaunchers(math::ActivationList<Activation...>) {
  return {{LaunchersFor<Stored, Activation>()...},
          {ChannelKernel<BetaStep, false, math::Swish, Stored>::Run,
           ChannelKernel<BetaStep, true, math::Swish, Stored>::Run}};
}

}  // namespace selfgate::cuda
