// The value type that runs the formulas of src/math on Highway vectors.
#pragma once

#include <hwy/highway.h>

#include <cstddef>
#include <cstdint>

#include "math/common.h"

namespace selfgate::cpu::SELFGATE_TARGET {

namespace hn = hwy::HWY_NAMESPACE;

template <class T>
using Tag = hn::ScalableTag<T>;

template <class T>
inline constexpr size_t kVectorLanes = hn::MaxLanes(Tag<T>());

// Two vectors that go through each operation together. That is what one vector of a 16-bit format
// widens to, and it gives the CPU two dependency chains to overlap.
template <class T>
struct Lanes {
  using Vector = hn::Vec<Tag<T>>;
  using Bits = Tag<hwy::MakeSigned<T>>;
  static constexpr size_t kCount = 2 * kVectorLanes<T>;
  static constexpr Tag<T> kTag{};
  static constexpr bool kDividesExactly = true;

  struct Mask {
    hn::Mask<Tag<T>> first, second;
  };

  Vector first, second;

  Lanes() = default;
  SELFGATE_INLINE Lanes(Vector a, Vector b) : first(a), second(b) {}
  // Implicit, as formulas spell constants as plain numbers.
  SELFGATE_INLINE Lanes(double constant) : first(hn::Set(kTag, T(constant))), second(first) {}

#define SELFGATE_UNARY(Result, name, operation)        \
  friend SELFGATE_INLINE Result name(const Lanes& a) { \
    return {operation(a.first), operation(a.second)};  \
  }
#define SELFGATE_BINARY(Result, name, operation)                         \
  friend SELFGATE_INLINE Result name(const Lanes& a, const Lanes& b) {   \
    return {operation(a.first, b.first), operation(a.second, b.second)}; \
  }
#define SELFGATE_TERNARY(First, name)                                                     \
  friend SELFGATE_INLINE Lanes name(const First& a, const Lanes& b, const Lanes& c) {     \
    return {hn::name(a.first, b.first, c.first), hn::name(a.second, b.second, c.second)}; \
  }
  SELFGATE_UNARY(Lanes, operator-, hn::Neg)
  SELFGATE_UNARY(Lanes, Abs, hn::Abs)
  SELFGATE_UNARY(Lanes, Pow2, ShiftIntoExponent)
  SELFGATE_UNARY(Mask, IsNaN, hn::IsNaN)
  SELFGATE_BINARY(Lanes, operator+, hn::Add)
  SELFGATE_BINARY(Lanes, operator-, hn::Sub)
  SELFGATE_BINARY(Lanes, operator*, hn::Mul)
  SELFGATE_BINARY(Lanes, operator/, hn::Div)
  SELFGATE_BINARY(Lanes, CopySign, hn::CopySign)
  SELFGATE_BINARY(Lanes, AtLeast, Floor)
  SELFGATE_BINARY(Lanes, AtMost, Cap)
  SELFGATE_BINARY(Mask, operator==, hn::Eq)
  SELFGATE_BINARY(Mask, operator<=, hn::Le)
  SELFGATE_BINARY(Mask, operator>=, hn::Ge)
  SELFGATE_BINARY(Mask, operator>, hn::Gt)
  SELFGATE_TERNARY(Lanes, MulAdd)
  SELFGATE_TERNARY(Lanes, NegMulAdd)
  SELFGATE_TERNARY(Mask, IfThenElse)
#undef SELFGATE_UNARY
#undef SELFGATE_BINARY
#undef SELFGATE_TERNARY

 private:
  static SELFGATE_INLINE Vector ShiftIntoExponent(Vector biased) {
    return hn::BitCast(kTag, hn::ShiftLeft<hwy::MantissaBits<T>()>(hn::BitCast(Bits(), biased)));
  }

  // A NaN in `x` passes through. x86 returns the second operand then; Arm would drop the NaN.
  static SELFGATE_INLINE Vector Floor(Vector x, Vector low) {
    return HWY_ARCH_X86 ? hn::Max(low, x) : hn::IfThenElse(hn::Lt(x, low), low, x);
  }
  static SELFGATE_INLINE Vector Cap(Vector x, Vector high) {
    return HWY_ARCH_X86 ? hn::Min(high, x) : hn::IfThenElse(hn::Gt(x, high), high, x);
  }
};

// The largest magnitude seen, with NaN above all. Comparing the bits as integers leaves the
// floating-point ports to the formula. Of a double, only the upper half counts.
template <class T>
class LargestMagnitude {
 public:
  SELFGATE_INLINE void Add(const Lanes<T>& v, bool is_first) {
    const auto own = hn::Max(Words(hn::Abs(v.first)), Words(hn::Abs(v.second)));
    largest_ = is_first ? own : hn::Max(largest_, own);
  }

  SELFGATE_INLINE bool Below(double limit) const {
    using V = Lanes<T>;
    const T round_limit = static_cast<int>(limit - 0.125);  // Its lower half is clear.
    const auto lower_half = hn::Set(typename V::Bits(), sizeof(T) == 8 ? INT32_MAX : 0);
    const auto bound = hn::Or(Words(hn::Set(V::kTag, round_limit)), Words(lower_half));
    return hn::AllFalse(Tag<int32_t>(), hn::Gt(largest_, bound));
  }

 private:
  template <class Vector>
  static SELFGATE_INLINE hn::Vec<Tag<int32_t>> Words(Vector v) {
    return hn::BitCast(Tag<int32_t>(), v);
  }

  hn::Vec<Tag<int32_t>> largest_ = hn::Zero(Tag<int32_t>());
};

}  // namespace selfgate::cpu::SELFGATE_TARGET
