#pragma once

#include "math/logistic.h"

namespace selfgate::math {

template <class T>
struct Sigmoid : Smooth<Base::kE> {
  static constexpr Description kDescription{"sigmoid", "1 / (1 + exp(-x))", "logistic"};
  using Smooth::Smooth;

  // The derivative has a tail on both sides, and an Exponential follows only the negative one.
  template <class M, class V>
  SELFGATE_INLINE V Exponent(M, V x) const {
    return -Abs(x);
  }

  template <class E, class V>
  SELFGATE_INLINE V Value(const E& e, V x) const {
    return FoldedLogistic(e, x);
  }

  template <class E, class V>
  SELFGATE_INLINE V Derivative(const E& e, V) const {
    return Bell(e, V(1));
  }
};

}  // namespace selfgate::math
