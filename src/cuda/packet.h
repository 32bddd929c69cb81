// The 16 bytes that a thread works on at once, and a form applied to them.
#pragma once

#include "cuda/geometry.h"
#include "cuda/scalar.h"
#include "math/forms.h"

namespace selfgate::cuda {

// Held as raw words, so that nothing waits on one load before the next is issued.
template <class Stored>
struct Packet {
  static constexpr int kSize = sizeof(Stored);
  static constexpr int kLength = kPacketBytes / kSize;
  using Bits = std::conditional_t<
      kSize == 8, uint64_t,
      std::conditional_t<kSize == 4, uint32_t, std::conditional_t<kSize == 2, uint16_t, uint8_t>>>;
  uint32_t words[4] = {};

  SELFGATE_DEVICE void Load(const char* from, int64_t stride, int count) {
    if (IsOneAccess(from, stride, count)) return Load16(from, words);
    SELFGATE_UNROLL
    for (int j = 0; j < kLength; ++j) {
      if (j < count) Put(j, *reinterpret_cast<const Bits*>(from + j * stride));
    }
  }

  SELFGATE_DEVICE void Store(char* to, int64_t stride, int count) const {
    if (IsOneAccess(to, stride, count)) return Store16(words, to);
    SELFGATE_UNROLL
    for (int j = 0; j < kLength; ++j) {
      if (j < count) *reinterpret_cast<Bits*>(to + j * stride) = Get(j);
    }
  }

  SELFGATE_DEVICE Bits Get(int j) const {
    if constexpr (kSize == 8) {
      return words[2 * j] | uint64_t{words[2 * j + 1]} << 32;
    } else {
      return static_cast<Bits>(words[j * kSize / 4] >> (j * kSize % 4 * 8));
    }
  }

  // Element j has to be 0 so far.
  SELFGATE_DEVICE void Put(int j, Bits bits) {
    words[j * kSize / 4] |= static_cast<uint32_t>(bits) << (j * kSize % 4 * 8);
    if constexpr (kSize == 8) words[2 * j + 1] = bits >> 32;
  }

  SELFGATE_DEVICE Scalar<Stored> Widen(int j) const {
    if constexpr (std::is_same_v<Stored, math::F16>) {
      return WidenF16(Get(j));
    } else if constexpr (std::is_same_v<Stored, math::Bf16>) {
      return BitCast<float>(uint32_t{Get(j)} << 16);
    } else {
      return BitCast<Stored>(Get(j));
    }
  }

  // Column k of `values`.
  template <int kColumns>
  static SELFGATE_DEVICE Packet Narrow(const Scalar<Stored> (&values)[kLength][kColumns], int k) {
    Packet packet;
    SELFGATE_UNROLL
    for (int j = 0; j < kLength; ++j) {
      if constexpr (kSize > 2) {
        packet.Put(j, BitCast<Bits>(values[j][k].value));
      } else if (j % 2 == 0) {
        packet.words[j / 2] = NarrowPair<Stored>(values[j][k].value, values[j + 1][k].value);
      }
    }
    return packet;
  }

 private:
  static SELFGATE_DEVICE bool IsOneAccess(const char* address, int64_t stride, int count) {
    return count == kLength && stride == kSize &&
           reinterpret_cast<uintptr_t>(address) % kPacketBytes == 0;
  }
};

// Takes the core formula if it holds for the whole packet, as the CPU does for a tile.
template <class Shape, class F, class Stored, int kLength>
SELFGATE_DEVICE void ApplyToPacket(const F& f, const Scalar<Stored> (&in)[kLength][Shape::kInputs],
                                   Scalar<Stored> (&out)[kLength][Shape::kOutputs]) {
  if constexpr (F::kSmooth) {
    using Core = math::Mode<math::kPrecisionOf<Stored>, false>;
    const auto prepare = [&](int j) {
      return math::Prepare(Core{}, Shape::Bind(f, in[j]), in[j][0]);
    };
    bool within = true;
    SELFGATE_UNROLL
    for (int j = 0; j < kLength; ++j) within &= Abs(prepare(j).z) <= decltype(prepare(j))::kCore;
    if (within) {
      SELFGATE_UNROLL
      for (int j = 0; j < kLength; ++j)
        Shape::Finish(Shape::Bind(f, in[j]), prepare(j), in[j], out[j]);
      return;
    }
  }
  SELFGATE_UNROLL
  for (int j = 0; j < kLength; ++j)
    math::Apply<Shape, math::kPrecisionOf<Stored>>(f, in[j], out[j]);
}

}  // namespace selfgate::cuda
