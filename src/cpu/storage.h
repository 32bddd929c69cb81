// Loads and stores between a storage format and the vectors it is computed in.
#pragma once

#include "cpu/lanes.h"
#include "math/formats.h"

namespace selfgate::cpu::SELFGATE_TARGET {

using math::Bf16;
using math::Computed;
using math::F16;

using FloatVector = hn::Vec<Tag<float>>;
using WordVector = hn::Vec<Tag<uint32_t>>;
inline constexpr Tag<float> kFloats;
inline constexpr Tag<uint32_t> kWords;
inline constexpr Tag<uint16_t> kHalves;
inline constexpr hn::Rebind<uint16_t, Tag<float>> kNarrow;
using NarrowVector = hn::Vec<decltype(kNarrow)>;

SELFGATE_INLINE WordVector Word(uint32_t value) { return hn::Set(kWords, value); }

// A streamed store bypasses the cache, and needs an aligned address.
template <class D>
SELFGATE_INLINE void Write(hn::Vec<D> v, D d, void* to, bool stream) {
  auto* lanes = static_cast<hn::TFromD<D>*>(to);
  if (stream) {
    hn::Stream(v, d, lanes);
  } else {
    hn::StoreU(v, d, lanes);
  }
}

// A smooth activation's true result is never halfway between two numbers of the format, so it can
// take the cheaper rounding. The others are often exact, and round as the frameworks do.
enum class Ties { kToEven, kEither };

template <class Stored>
struct Codec {
  using V = Lanes<Stored>;

  static SELFGATE_INLINE V Load(const Stored* from) {
    return {hn::LoadU(V::kTag, from), hn::LoadU(V::kTag, from + kVectorLanes<Stored>)};
  }

  template <Ties>
  static SELFGATE_INLINE void Store(const V& v, Stored* to, bool stream) {
    Write(v.first, V::kTag, to, stream);
    Write(v.second, V::kTag, to + kVectorLanes<Stored>, stream);
  }
};

// The two vectors are the even and the odd elements, which needs no shuffle.
template <>
struct Codec<Bf16> {
  static SELFGATE_INLINE Lanes<float> Load(const Bf16* from) {
    const WordVector both = hn::BitCast(kWords, hn::LoadU(kHalves, &from->bits));
    return {hn::BitCast(kFloats, hn::ShiftLeft<16>(both)),
            hn::BitCast(kFloats, hn::And(both, Word(0xFFFF0000)))};
  }

  // A NaN's lower bits must be clear, as in any NaN that arithmetic makes from bf16 inputs.
  template <Ties kTies>
  static SELFGATE_INLINE void Store(const Lanes<float>& v, Bf16* to, bool stream) {
    const auto even = hn::BitCast(kHalves, hn::ShiftRight<16>(Rounded<kTies>(v.first)));
    Write(hn::OddEven(hn::BitCast(kHalves, Rounded<kTies>(v.second)), even), kHalves, to, stream);
  }

  static SELFGATE_INLINE FloatVector Widen(NarrowVector bits) {
    return hn::BitCast(kFloats, hn::ShiftLeft<16>(hn::PromoteTo(kWords, bits)));
  }

  // Highway's own narrowing truncates in 1.0.3.
  static SELFGATE_INLINE NarrowVector Narrow(FloatVector v) {
    const auto nan = hn::RebindMask(kWords, hn::IsNaN(v));
    const auto bits = hn::IfThenElse(nan, Word(0x7FC00000), Rounded<Ties::kToEven>(v));
    return hn::TruncateTo(kNarrow, hn::ShiftRight<16>(bits));
  }

 private:
  template <Ties kTies>
  static SELFGATE_INLINE WordVector Rounded(FloatVector v) {
    const WordVector bits = hn::BitCast(kWords, v);
    if constexpr (kTies == Ties::kEither) return hn::Add(bits, Word(0x8000));
    return hn::Add(hn::Add(bits, Word(0x7FFF)), hn::And(hn::ShiftRight<16>(bits), Word(1)));
  }
};

template <>
struct Codec<F16> {
  static SELFGATE_INLINE Lanes<float> Load(const F16* from) {
    return {Widen(hn::LoadU(kNarrow, &from->bits)),
            Widen(hn::LoadU(kNarrow, &from[kVectorLanes<float>].bits))};
  }

  template <Ties>
  static SELFGATE_INLINE void Store(const Lanes<float>& v, F16* to, bool stream) {
    if (stream) {
      hn::Stream(hn::Combine(kHalves, Narrow(v.second), Narrow(v.first)), kHalves, &to->bits);
    } else {
      hn::StoreU(Narrow(v.first), kNarrow, &to->bits);
      hn::StoreU(Narrow(v.second), kNarrow, &to[kVectorLanes<float>].bits);
    }
  }

#if defined(__F16C__) || defined(__aarch64__)
  static constexpr hn::Rebind<hwy::float16_t, Tag<float>> kNative{};

  static SELFGATE_INLINE FloatVector Widen(NarrowVector bits) {
    return hn::PromoteTo(kFloats, hn::BitCast(kNative, bits));
  }

  static SELFGATE_INLINE NarrowVector Narrow(FloatVector v) {
    return hn::BitCast(kNarrow, hn::DemoteTo(kNative, v));
  }
#else
  // Highway's software conversions mishandle infinity and NaN.
  static SELFGATE_INLINE FloatVector Widen(NarrowVector narrow) {
    const WordVector bits = hn::PromoteTo(kWords, narrow);
    const WordVector magnitude = hn::ShiftLeft<13>(hn::And(bits, Word(0x7FFF)));
    const FloatVector finite = hn::Mul(hn::BitCast(kFloats, magnitude), hn::Set(kFloats, 0x1p112F));
    const auto special = hn::RebindMask(kWords, hn::Ge(finite, hn::Set(kFloats, 65536.0F)));
    const WordVector marks = hn::Or(hn::IfThenElseZero(special, Word(0x7F800000)),
                                    hn::ShiftLeft<16>(hn::And(bits, Word(0x8000))));
    return hn::Or(finite, hn::BitCast(kFloats, marks));
  }

  // Adding a power of two 13 places above the value leaves the rounded f16 mantissa in the sum.
  static SELFGATE_INLINE NarrowVector Narrow(FloatVector v) {
    const FloatVector magnitude = hn::Min(hn::Abs(v), hn::Set(kFloats, 65536.0F));
    const FloatVector normal = hn::Max(magnitude, hn::Set(kFloats, 0x1p-14F));
    const WordVector rounder =
        hn::Add(hn::And(hn::BitCast(kWords, normal), Word(0x7F800000)), Word(13 << 23));
    const FloatVector sum = hn::Add(magnitude, hn::BitCast(kFloats, rounder));
    const WordVector exponent = hn::Sub(hn::ShiftRight<13>(rounder), Word(126 << 10));
    const WordVector finite = hn::Add(exponent, hn::Sub(hn::BitCast(kWords, sum), rounder));
    const WordVector sign = hn::And(hn::ShiftRight<16>(hn::BitCast(kWords, v)), Word(0x8000));
    const auto nan = hn::RebindMask(kWords, hn::IsNaN(v));
    return hn::TruncateTo(kNarrow, hn::Or(hn::IfThenElse(nan, Word(0x7E00), finite), sign));
  }
#endif
};

}  // namespace selfgate::cpu::SELFGATE_TARGET
