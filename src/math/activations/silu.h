#pragma once

#include "math/logistic.h"

namespace selfgate::math {

template <class T>
struct Silu : Smooth<Base::kE> {
  static constexpr Description kDescription{"silu", "x * sigmoid(x)"};
  using Smooth::Smooth;

  template <class M, class V>
  SELFGATE_INLINE V Exponent(M, V x) const {
    return x;
  }

  template <class E, class V>
  SELFGATE_INLINE V Value(const E& e, V x) const {
    return Gate(e, x);
  }

  template <class E, class V>
  SELFGATE_INLINE V Derivative(const E& e, V x) const {
    return GateDerivative(e, x);
  }
};

}  // namespace selfgate::math
