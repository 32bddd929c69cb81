#pragma once

#include "math/exponential.h"

namespace selfgate::math {

// With e^x = t / b, tanh(softplus(x)) = w / (w + 2b²), where w = t (t + 2b). It needs no logarithm.
template <class T>
struct Mish : Smooth<Base::kTwo, 59> {  // b² has to stay finite.
  static constexpr Description kDescription{"mish", "x * tanh(softplus(x))"};
  using Smooth::Smooth;

  template <class M, class V>
  SELFGATE_INLINE V Exponent(M, V x) const {
    return x * kLog2E;
  }

  template <class E, class V>
  SELFGATE_INLINE V Value(const E& e, V x) const {
    const V twice_b = e.Bottom() + e.Bottom();
    const V w = e.Top() * (e.Top() + twice_b);
    return e.Attenuate(x * (w / MulAdd(twice_b, e.Bottom(), w)));
  }

  // (w + 4x t (t + b) b² / total) / total, where total = w + 2b².
  template <class E, class V>
  SELFGATE_INLINE V Derivative(const E& e, V x) const {
    const V twice_b = e.Bottom() + e.Bottom();
    const V w = e.Top() * (e.Top() + twice_b);
    const V twice_b_squared = twice_b * e.Bottom();
    const V total = w + twice_b_squared;
    const V weight = x * MulAdd(e.Top(), e.Top(), w);  // 2x t (t + b)
    // The sum cancels for negative x, which leaves no room for a reciprocal's extra roundings.
    V rest = twice_b_squared / total;
    if constexpr (E::Mode::kPrecision == Precision::kDouble) {
      // f64 cannot be swept, so it buys a margin with a spelling that rounds less there.
      rest = IfThenElse(x > 0, rest, 1 - w / total);
    }
    const V slope = MulAdd(weight, rest, w) / total;
    return e.Saturate(e.Attenuate(slope), 1);
  }
};

}  // namespace selfgate::math
