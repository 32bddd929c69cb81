// The kernels of one storage format, as tables of host functions.
#pragma once

#include "api/backend.h"
#include "cuda/runtime.h"
#include "math/activations.h"

namespace selfgate::cuda {

struct Launchers {
  using Element = void (*)(Queue&, const Call&);
  using Channel = void (*)(Queue&, const Call&, const ChannelArguments&);

  struct OfActivation {
    Element element[math::kFormCount];
    Channel affine[2];  // Forward, backward.
  };

  OfActivation by_kind[math::Activations::kCount];
  Channel swish[2];
};

// One source file each, so that they compile side by side.
extern const Launchers kF32, kF64, kF16, kBf16;

void LookUp(Queue& queue, const Call& call, Channels channels, std::span<const uint8_t> tables);

}  // namespace selfgate::cuda
