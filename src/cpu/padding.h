// Moves the tail of an array to and from a whole step.
#pragma once

#include "cpu/kernels.h"
#include "cpu/lanes.h"

namespace selfgate::cpu::SELFGATE_TARGET {

// A vector that is read from several smaller stores has to wait for them all. A masked load does
// not.
inline void Pad(const void* from, size_t bytes, void* buffer) {
  constexpr Tag<uint8_t> d;
  constexpr size_t kLanes = kVectorLanes<uint8_t>;
  const auto* source = static_cast<const uint8_t*>(from);
  auto* padded = static_cast<uint8_t*>(buffer);
  for (size_t at = 0; at < 2 * kLanes; at += kLanes) {
    const bool whole = at + kLanes <= bytes;
    if constexpr (HWY_MAX_BYTES == 64) {
      const size_t count = whole ? kLanes : (at < bytes ? bytes - at : 0);
      hn::Store(hn::MaskedLoad(hn::FirstN(d, count), d, source + at), d, padded + at);
    } else {
      hn::Store(whole ? hn::LoadU(d, source + at) : hn::Zero(d), d, padded + at);
      if (!whole && at < bytes) __builtin_memcpy(padded + at, source + at, bytes - at);
    }
  }
}

}  // namespace selfgate::cpu::SELFGATE_TARGET
