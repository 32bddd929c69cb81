// The exponential as a quotient, so that one division serves it and the formula around it.
//
// With n = round(-z / ln 2) and r = z + n ln 2, so that |r| <= ln(2)/2,
//   e^z = (R + r) / (2^n (R - r)),  where R = r coth(r/2) is a short polynomial in r².
// In base 2 the same holds with n = round(-z), r = z + n and R = r coth(r ln(2)/2).
#pragma once

#include "math/coefficients.h"
#include "math/common.h"

namespace selfgate::math {

inline constexpr double kLn2 = 0.6931471805599453094;
inline constexpr double kLog2E = 1 / kLn2;

// Base 2 needs no multiplication, but the caller's rounding of z makes the error grow with |z|.
// Base e keeps the error flat, which 16-bit results have no need of.
enum class Base { kTwo, kE };

// base^z = Attenuate(Top() / Bottom()), where Bottom() stays within about 2^±kOctaves.
// Above kCore, z counts as kCore: every user has saturated by then.
template <class M, class V, Base kBase, int kOctaves>
struct Exponential {
  using Mode = M;
  static constexpr bool kNatural = kBase == Base::kE && M::kPrecision != Precision::kHalf;
  static constexpr double kOctave = kNatural ? kLn2 : 1;
  static constexpr double kBias = M::kPrecision == Precision::kDouble ? 1023 : 127;
  // Adding this rounds to an integer, and leaves it in the low bits as a biased exponent.
  static constexpr double kRounder = (kBias == 127 ? 0x1.8p23 : 0x1.8p52) + kBias;
  static constexpr double kCore = kOctaves * kOctave;
  static constexpr double kLowest = -(kOctaves + 2 * kBias) * kOctave;

  V z = 0;
  V odd = 0;     // r
  V scale = 1;   // 2^n, less what was moved into `fade`
  V fade = 1;    // The square root of the factor that 2^-n could not hold
  V faint = 0;   // A result up to this would fade into a subnormal
  V weight = 1;  // The most that the form goes on to multiply a result by

  // A core formula can resume from these two.
  SELFGATE_INLINE Exponential(V saved_odd, V saved_scale) : odd(saved_odd), scale(saved_scale) {}

  SELFGATE_INLINE explicit Exponential(V exponent) {
    if constexpr (kBase == Base::kE && !kNatural) exponent = exponent * kLog2E;
    z = exponent;
    if constexpr (M::kWide) exponent = AtMost(AtLeast(exponent, kLowest), kCore);
    V biased = kNatural ? MulAdd(exponent, -kLog2E, kRounder) : kRounder - exponent;
    const V n = biased - kRounder;
    if constexpr (kNatural) {
      // The leading part of ln 2 is short enough that its product with n is exact without FMA.
      odd = MulAdd(n, 1.4286068203094172321e-6, MulAdd(n, 0x1.62e4p-1, exponent));
    } else {
      odd = exponent + n;
    }
    if constexpr (M::kWide) {
      const V half_excess = MulAdd(AtLeast(n - kOctaves, 0), 0.5, kRounder) - kRounder;
      biased = NegMulAdd(half_excess, 2, biased);
      fade = Pow2(kRounder - half_excess);
      faint = Pow2(MulAdd(half_excess, 2, kRounder - kBias));
    }
    scale = Pow2(biased);
  }

  SELFGATE_INLINE V Even() const {
    return kNatural ? CothSeries(M{}, odd * odd) : BinaryCothSeries(M{}, odd * odd);
  }
  SELFGATE_INLINE V Top() const { return Even() + odd; }
  SELFGATE_INLINE V Bottom() const { return scale * (Even() - odd); }
  SELFGATE_INLINE V Total() const { return MulAdd(scale, Even() - odd, Top()); }

  // Finishes a result that is proportional to the exponential far into the negative tail. Scaling
  // last keeps x e^z accurate where e^z alone would be subnormal. A result that would end up
  // subnormal is flushed first, as those take several times as long.
  SELFGATE_INLINE V Attenuate(V result) const {
    if constexpr (M::kWide) {
      const V size = IfThenElse(z <= kLowest, 0, Abs(result) * weight);
      result = IfThenElse(size <= faint, CopySign(V(0), result), result) * fade * fade;
    }
    return result;
  }

  // Replaces a result by its limit where z was clamped from above.
  SELFGATE_INLINE V Saturate(V result, V limit) const {
    return M::kWide ? IfThenElse(z > kCore, limit, result) : result;
  }
};

// The base of an activation built on one exponential. It defines Exponent, and then Value and
// Derivative in terms of the Exponential of that. kOctaves is for f32; f64 has 8 times the range.
template <Base kBase, int kOctaves = 120>
struct Smooth {
  static constexpr bool kSmooth = true;

  template <class M, class V>
  using Power =
      Exponential<M, V, kBase, M::kPrecision == Precision::kDouble ? 8 * kOctaves : kOctaves>;

  SELFGATE_INLINE explicit Smooth(const double* /*parameters*/ = nullptr) {}
};

// The first argument of f's Value and Derivative at x.
template <class M, class F, class V>
SELFGATE_INLINE auto Prepare(M mode, const F& f, V x) {
  if constexpr (F::kSmooth) {
    return typename F::template Power<M, V>(f.Exponent(mode, x));
  } else {
    return Piecewise::Nothing{};
  }
}

}  // namespace selfgate::math
