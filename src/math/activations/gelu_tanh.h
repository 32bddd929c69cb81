#pragma once

#include "math/logistic.h"

namespace selfgate::math {

// (1 + tanh(u)) / 2 = σ(2u), which keeps the negative tail that the textbook form cancels away.
template <class T>
struct GeluTanh : Smooth<Base::kTwo> {
  static constexpr Description kDescription{
      "gelu_tanh", "x / 2 * (1 + tanh(sqrt(2 / pi) * (x + 0.044715 * x**3)))",
      "gelu_new gelu_fast fast_gelu gelu_pytorch_tanh gelu_approximate approx_gelu"};
  static constexpr double kLinear = 1.5957691216057307118;  // 2 sqrt(2/π)
  static constexpr double kCubic = kLinear * 0.044715;
  using Smooth::Smooth;

  template <class M, class V>
  SELFGATE_INLINE V Exponent(M, V x) const {
    return x * MulAdd(x * x, kCubic * kLog2E, kLinear * kLog2E);
  }

  template <class E, class V>
  SELFGATE_INLINE V Value(const E& e, V x) const {
    return Gate(e, x);
  }

  template <class E, class V>
  SELFGATE_INLINE V Derivative(const E& e, V x) const {
    return GateDerivative(e, x * MulAdd(x * x, 3 * kCubic, kLinear));
  }
};

}  // namespace selfgate::math
