// The list that drives the kernels, the bindings and the tests.
#pragma once

#include "math/activations/gelu.h"
#include "math/activations/gelu_tanh.h"
#include "math/activations/hardsigmoid.h"
#include "math/activations/hardswish.h"
#include "math/activations/leaky_relu.h"
#include "math/activations/mish.h"
#include "math/activations/relu.h"
#include "math/activations/relu6.h"
#include "math/activations/sigmoid.h"
#include "math/activations/silu.h"
#include "math/activations/softplus.h"
#include "math/activations/swish.h"
#include "math/activations/tanh.h"

namespace selfgate::math {

template <template <class> class... Activation>
struct ActivationList {
  static constexpr int kCount = sizeof...(Activation);
  static constexpr Description kDescriptions[] = {Activation<double>::kDescription...};
  static constexpr bool kSmooth[] = {Activation<double>::kSmooth...};
};

// In the order of selfgate_kind.
using Activations = ActivationList<Silu, Swish, Hardswish, Hardsigmoid, Sigmoid, Tanh, Gelu,
                                   GeluTanh, Mish, Softplus, Relu, Relu6, LeakyRelu>;

}  // namespace selfgate::math
