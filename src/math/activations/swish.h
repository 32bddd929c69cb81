#pragma once

#include "math/logistic.h"

namespace selfgate::math {

// T is a number, or a V where each lane has its own β.
template <class T>
struct Swish : Smooth<Base::kTwo> {
  static constexpr Description kDescription{"swish", "x * sigmoid(beta * x)", "", {{"beta", 1}}};
  T beta;

  SELFGATE_INLINE explicit Swish(const double* parameters) : beta(parameters[0]) {}
  SELFGATE_INLINE explicit Swish(T each_beta) : beta(each_beta) {}

  template <class M, class V>
  SELFGATE_INLINE V Exponent(M, V x) const {
    return Scaled<M>(x, V(beta) * kLog2E);
  }

  template <class E, class V>
  SELFGATE_INLINE V Value(const E& e, V x) const {
    return Gate(e, x);
  }

  template <class E, class V>
  SELFGATE_INLINE V Derivative(const E& e, V x) const {
    return GateDerivative(e, Scaled<typename E::Mode>(x, V(beta)));
  }

  template <class E, class V>
  SELFGATE_INLINE V BetaDerivative(const E& e, V x) const {
    return Bell(e, x);
  }

 private:
  // With β = 0 the function is x/2, so 0 · inf has to count as 0.
  template <class M, class V>
  static SELFGATE_INLINE V Scaled(V x, V factor) {
    return (M::kWide ? IfThenElse(factor == 0, AtMost(AtLeast(x, -1), 1), x) : x) * factor;
  }
};

}  // namespace selfgate::math
