// The value type that runs the formulas of src/math on one number.
#pragma once

#include <cmath>
#include <cstring>

#include "cuda/device.cuh"
#include "math/formats.h"

namespace selfgate::cuda {

template <class To, class From>
SELFGATE_INLINE To BitCast(From from) {
  To to;
  memcpy(&to, &from, sizeof to);
  return to;
}

template <class Stored>
struct Scalar {
  using T = math::Computed<Stored>;
  using S = Scalar;
  static constexpr bool kDividesExactly = false;
  T value;

  Scalar() = default;
  // Implicit, as formulas spell constants as plain numbers.
  template <class Number>
  requires std::is_arithmetic_v<Number> SELFGATE_INLINE Scalar(Number number)
      : value(static_cast<T>(number)) {}

  friend SELFGATE_INLINE S operator-(S a) { return -a.value; }
  friend SELFGATE_INLINE S operator+(S a, S b) { return a.value + b.value; }
  friend SELFGATE_INLINE S operator-(S a, S b) { return a.value - b.value; }
  friend SELFGATE_INLINE S operator*(S a, S b) { return a.value * b.value; }
  friend SELFGATE_INLINE bool operator==(S a, S b) { return a.value == b.value; }
  friend SELFGATE_INLINE bool operator<=(S a, S b) { return a.value <= b.value; }
  friend SELFGATE_INLINE bool operator>=(S a, S b) { return a.value >= b.value; }
  friend SELFGATE_INLINE bool operator>(S a, S b) { return a.value > b.value; }
  friend SELFGATE_INLINE S MulAdd(S a, S b, S c) { return std::fma(a.value, b.value, c.value); }
  friend SELFGATE_INLINE S NegMulAdd(S a, S b, S c) { return MulAdd(-a, b, c); }
  friend SELFGATE_INLINE S Abs(S a) { return std::fabs(a.value); }
  friend SELFGATE_INLINE S CopySign(S a, S b) { return std::copysign(a.value, b.value); }
  friend SELFGATE_INLINE S AtLeast(S x, S low) { return low > x ? low : x; }
  friend SELFGATE_INLINE S AtMost(S x, S high) { return x > high ? high : x; }
  friend SELFGATE_INLINE bool IsNaN(S a) { return std::isnan(a.value); }
  friend SELFGATE_INLINE S IfThenElse(bool condition, S yes, S no) { return condition ? yes : no; }

  friend SELFGATE_INLINE S Pow2(S biased) {
    using Bits = std::conditional_t<sizeof(T) == 8, uint64_t, uint32_t>;
    return BitCast<T>(BitCast<Bits>(biased.value) << (sizeof(T) == 8 ? 52 : 23));
  }

  // Every divisor in the formulas is positive, and so far inside the normal range that its
  // reciprocal is too. One correction then rounds as IEEE division does, but for near ties.
  friend SELFGATE_INLINE S operator/(S a, S b) {
    if constexpr (sizeof(Stored) == 8) {
      return a.value / b.value;
    } else {
      const S inverse = ApproximateReciprocal(b.value);
      const S quotient = a * inverse;
      return sizeof(Stored) == 2 ? quotient : MulAdd(NegMulAdd(quotient, b, a), inverse, quotient);
    }
  }
};

}  // namespace selfgate::cuda
