// Looks bytes up in a table of 256.
#pragma once

#include "cpu/lanes.h"

namespace selfgate::cpu::SELFGATE_TARGET {

using ByteVector = hn::Vec<Tag<uint8_t>>;
inline constexpr Tag<uint8_t> kBytes;

// A shuffle looks up 16 entries by the low bits of the index. The high bits then choose among
// kRows such results, one bit at each level.
template <int kRows>
SELFGATE_INLINE ByteVector LookUpRows(const uint8_t* rows, ByteVector index, ByteVector column) {
  if constexpr (kRows == 1) {
    return hn::TableLookupBytes(hn::LoadDup128(kBytes, rows), column);
  } else {
    return hn::IfThenElse(hn::TestBit(index, hn::Set(kBytes, uint8_t{kRows * 8})),
                          LookUpRows<kRows / 2>(rows + size_t{kRows} * 8, index, column),
                          LookUpRows<kRows / 2>(rows, index, column));
  }
}

inline void LookUp(const uint8_t* table, const uint8_t* in, uint8_t* out, size_t count) {
  size_t i = 0;
  for (; i + kVectorLanes<uint8_t> <= count; i += kVectorLanes<uint8_t>) {
    const ByteVector index = hn::LoadU(kBytes, in + i);
    const ByteVector column = hn::And(index, hn::Set(kBytes, uint8_t{15}));
    hn::StoreU(LookUpRows<16>(table, index, column), kBytes, out + i);
  }
  for (; i < count; ++i) out[i] = table[in[i]];
}

}  // namespace selfgate::cpu::SELFGATE_TARGET
