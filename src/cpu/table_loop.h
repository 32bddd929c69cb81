// Looks bytes up in a table of 256.
#pragma once

#include "cpu/lanes.h"

namespace selfgate::cpu::SELFGATE_TARGET {

using ByteVector = hn::Vec<Tag<uint8_t>>;
inline constexpr Tag<uint8_t> kBytes;

// A shuffle looks up 16 entries by the low bits of an index, and gives 0 if its top bit is set.
// So two shuffles cover a row in each half of the table, and three more bits choose among the rows.
class ByteIndex {
 public:
  SELFGATE_INLINE explicit ByteIndex(ByteVector index)
      : index_(index),
        lower_(hn::And(index, hn::Set(kBytes, uint8_t{0x8F}))),
        upper_(hn::Xor(lower_, hn::Set(kBytes, uint8_t{0x80}))) {}

  template <int kRows = 8>
  SELFGATE_INLINE ByteVector LookUp(const uint8_t* rows) const {
    if constexpr (kRows == 1) {
      return hn::Or(hn::TableLookupBytesOr0(hn::LoadDup128(kBytes, rows), lower_),
                    hn::TableLookupBytesOr0(hn::LoadDup128(kBytes, rows + 128), upper_));
    } else {
      const ByteVector low = LookUp<kRows / 2>(rows);
      const ByteVector high = LookUp<kRows / 2>(rows + size_t{kRows} * 8);
      return hn::IfThenElse(hn::TestBit(index_, hn::Set(kBytes, uint8_t{kRows * 8})), high, low);
    }
  }

 private:
  ByteVector index_, lower_, upper_;
};

#ifdef __AVX512BW__
// VBMI permutes 128 bytes at once. Highway 1.0.3 has no name for that.
__attribute__((target("avx512vbmi"))) inline void LookUpWithVbmi(const uint8_t* table,
                                                                 const uint8_t* in, uint8_t* out,
                                                                 size_t count) {
  const __m512i rows[] = {_mm512_loadu_si512(table), _mm512_loadu_si512(table + 64),
                          _mm512_loadu_si512(table + 128), _mm512_loadu_si512(table + 192)};
  for (size_t i = 0; i < count; i += 64) {
    const __mmask64 used = count - i < 64 ? (uint64_t{1} << (count - i)) - 1 : ~uint64_t{0};
    const __m512i index = _mm512_maskz_loadu_epi8(used, in + i);
    const __m512i found = _mm512_mask_blend_epi8(_mm512_movepi8_mask(index),
                                                 _mm512_permutex2var_epi8(rows[0], index, rows[1]),
                                                 _mm512_permutex2var_epi8(rows[2], index, rows[3]));
    _mm512_mask_storeu_epi8(out + i, used, found);
  }
}
#endif

inline void LookUp(const uint8_t* __restrict table, const uint8_t* in, uint8_t* out, size_t count) {
#ifdef __AVX512BW__
  if (__builtin_cpu_supports("avx512vbmi")) return LookUpWithVbmi(table, in, out, count);
#endif
  constexpr size_t kLanes = kVectorLanes<uint8_t>;
  const auto at = [&](size_t i) __attribute__((always_inline)) {
    return ByteIndex(hn::LoadU(kBytes, in + i)).LookUp(table);
  };
  if (count < kLanes) {
    for (size_t i = 0; i < count; ++i) out[i] = table[in[i]];
    return;
  }
  // The last vector overlaps the one before, so it is read before anything is written in place.
  const ByteVector last = at(count - kLanes);
  size_t i = 0;
  for (; i + 2 * kLanes < count; i += 2 * kLanes) {  // A pair shares the loads of the table.
    const ByteVector first = at(i);
    const ByteVector second = at(i + kLanes);
    hn::StoreU(first, kBytes, out + i);
    hn::StoreU(second, kBytes, out + i + kLanes);
  }
  if (i + kLanes < count) hn::StoreU(at(i), kBytes, out + i);
  hn::StoreU(last, kBytes, out + count - kLanes);
}

}  // namespace selfgate::cpu::SELFGATE_TARGET
