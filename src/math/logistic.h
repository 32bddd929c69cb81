// σ(z) = e^z / (1 + e^z) from an Exponential, and the gate x σ(z) that most of the family shares.
#pragma once

#include "math/exponential.h"

namespace selfgate::math {

template <class E, class V>
SELFGATE_INLINE V Gate(const E& e, V x) {
  return e.Attenuate(x * (e.Top() / e.Total()));
}

// The derivative of x σ(z), which is σ (1 + x z' (1 - σ)), given x z'. Subtracting σ from 1
// cancels, which only a 16-bit result has room for, and only if σ reaches exactly 1. Otherwise both
// σ and 1 - σ come from one reciprocal.
template <class E, class V>
SELFGATE_INLINE V GateDerivative(const E& e, V x_dz) {
  if constexpr (E::Mode::kPrecision == Precision::kHalf && V::kDividesExactly) {
    const V sigma = e.Top() / e.Total();
    return e.Saturate(e.Attenuate(MulAdd(x_dz * sigma, 1 - sigma, sigma)), 1);
  }
  const V inverse = 1 / e.Total();
  return e.Saturate(e.Attenuate(e.Top() * inverse * MulAdd(x_dz, e.Bottom() * inverse, 1)), 1);
}

// weight² σ (1 - σ). It is taken as 0 above the core range, where 1 - σ is under 2^-120.
template <class E, class V>
SELFGATE_INLINE V Bell(const E& e, V weight) {
  const V inverse = 1 / e.Total();
  return e.Saturate(e.Attenuate(weight * (e.Top() * inverse) * (weight * (e.Bottom() * inverse))),
                    0);
}

// σ(x) from the Exponential of -|x|.
template <class E, class V>
SELFGATE_INLINE V FoldedLogistic(const E& e, V x) {
  const V sigma = IfThenElse(x > 0, e.Bottom(), e.Top()) / e.Total();
  return E::Mode::kWide ? IfThenElse(x > 0, sigma, e.Attenuate(sigma)) : sigma;
}

}  // namespace selfgate::math
