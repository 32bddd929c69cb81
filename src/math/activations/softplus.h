#pragma once

#include "math/logistic.h"

namespace selfgate::math {

template <class T>
struct Softplus : Smooth<Base::kTwo> {
  static constexpr Description kDescription{"softplus", "log(1 + exp(x))"};
  using Smooth::Smooth;

  template <class M, class V>
  SELFGATE_INLINE V Exponent(M, V x) const {
    return Abs(x) * -kLog2E;
  }

  // max(x, 0) + log(1 + u) with u = e^-|x|, and log(1 + u) = 2 atanh(s) with s = u / (2 + u).
  template <class E, class V>
  SELFGATE_INLINE V Value(const E& e, V x) const {
    const V s = e.Top() / MulAdd(e.Bottom(), 2, e.Top());
    // The offset is far too small to show. It keeps s² from being subnormal, which is slow.
    const V series = AtanhSeries(typename E::Mode{}, MulAdd(s, s, 0x1p-80));
    return AtLeast(x, 0) + e.Attenuate(s * series);
  }

  template <class E, class V>
  SELFGATE_INLINE V Derivative(const E& e, V x) const {
    return FoldedLogistic(e, x);
  }
};

}  // namespace selfgate::math
