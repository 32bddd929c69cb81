#pragma once

#include "math/logistic.h"

namespace selfgate::math {

template <class T>
struct Tanh : Smooth<Base::kTwo> {
  static constexpr Description kDescription{"tanh", "tanh(x)"};
  using Smooth::Smooth;

  template <class M, class V>
  SELFGATE_INLINE V Exponent(M, V x) const {
    return Abs(x) * (-2 * kLog2E);
  }

  // (1 - u) / (1 + u) with u = e^-2|x|. Near 0 the difference would cancel, and is exactly 2r.
  template <class E, class V>
  SELFGATE_INLINE V Value(const E& e, V x) const {
    const V difference = MulAdd(e.scale, e.Even() - e.odd, -e.Top());
    return CopySign(IfThenElse(e.scale == 1, e.odd + e.odd, difference) / e.Total(), x);
  }

  template <class E, class V>
  SELFGATE_INLINE V Derivative(const E& e, V) const {
    return Bell(e, V(2));
  }
};

}  // namespace selfgate::math
