#pragma once

#include "math/exponential.h"

namespace selfgate::math {

// With a = |x|, the normal distribution's tail is Φ(-a) = exp(-a²/2) P(a) / Q(a). The positive
// side follows from gelu(a) = a + gelu(-a).
template <class T>
struct Gelu : Smooth<Base::kTwo, 96> {  // Leaves room for Q.
  static constexpr Description kDescription{"gelu", "x / 2 * (1 + erf(x / sqrt(2)))",
                                            "gelu_erf gelu_python"};
  using Smooth::Smooth;

  template <class M, class V>
  SELFGATE_INLINE V Exponent(M, V x) const {
    return x * x * (-0.5 * kLog2E);
  }

  template <class E, class V, class M = typename E::Mode>
  SELFGATE_INLINE V Value(const E& e, V x) const {
    const V a = Distance<M>(x);
    const V p = MillsNumerator(M{}, a);
    const V q = MillsDenominator(M{}, a);
    V tail = e.Top() * p / (e.Bottom() * q);
    if constexpr (M::kPrecision == Precision::kDouble) {
      // Longer polynomials round more, so f64 pays a second division for a shorter chain.
      const V ratio = p / (q * e.scale);
      tail = MulAdd(ratio, (e.odd + e.odd) / (e.Even() - e.odd), ratio);
    }
    const V y = NegMulAdd(a, tail, AtLeast(x, -0.0));
    return M::kWide ? IfThenElse(x > 0, y, e.Attenuate(y)) : y;
  }

  // At -a the derivative is Φ(-a) - a φ(a).
  template <class E, class V, class M = typename E::Mode>
  SELFGATE_INLINE V Derivative(const E& e, V x) const {
    constexpr double kPeakDensity = 0.39894228040143267794;
    const V a = Distance<M>(x);
    const V q = MillsDenominator(M{}, a);
    const V p = NegMulAdd(a * kPeakDensity, q, MillsNumerator(M{}, a));
    const V left = e.Attenuate(e.Top() * p / (e.Bottom() * q));
    return IfThenElse(x > 0, 1 - left, left);
  }

 private:
  // Clamped where the exponential is already 0, so that Q stays finite.
  template <class M, class V>
  static SELFGATE_INLINE V Distance(V x) {
    return M::kWide ? AtMost(Abs(x), M::kPrecision == Precision::kDouble ? 63 : 23) : Abs(x);
  }
};

}  // namespace selfgate::math
