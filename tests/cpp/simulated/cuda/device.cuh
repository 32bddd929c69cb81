// A GPU on the host: stands in for src/cuda/device.cuh, and runs a grid one thread at a time.
#pragma once

#include <selfgate/selfgate.h>

#include <bit>
#include <cstring>
#include <stdexcept>

#include "cpu/kernels.h"
#include "cuda/runtime.h"
#include "math/formats.h"

#define SELFGATE_DEVICE inline
#define SELFGATE_UNROLL
#define SELFGATE_NO_UNROLL

namespace selfgate::cuda {

inline thread_local double block_total;

// Backwards, so that thread 0 is the last to add to a sum, and no kernel can rely on an order.
template <class Kernel>
void Launch(Queue& /*queue*/, int64_t blocks, const Kernel& kernel) {
  static_assert(sizeof kernel <= 4096, "CUDA's limit on parameters");
  if (blocks < 1) throw std::logic_error("CUDA refuses an empty grid");
  for (int64_t block = blocks; block-- > 0;) {
    block_total = 0;
    for (int thread = kBlockThreads; thread-- > 0;) kernel(block, thread);
  }
}

inline double BlockSum(double value) { return block_total += value; }

// As bad as the hardware may be: the worse of the two neighbours of 1/x, and 0 for a subnormal.
inline float ApproximateReciprocal(float x) {
  const float nearest = 1 / x;
  const double residual = 1 - static_cast<double>(nearest) * x;
  if (!(nearest >= 0x1p-126F)) return nearest * 0;
  if (residual == 0) return nearest;
  return std::bit_cast<float>(std::bit_cast<int32_t>(nearest) + (residual > 0 ? 1 : -1));
}

inline uint64_t MultiplyHigh(uint64_t a, uint64_t b) {
  return static_cast<__uint128_t>(a) * b >> 64;
}

inline void RequireAligned(const void* address) {
  if (reinterpret_cast<uintptr_t>(address) % 16 != 0) throw std::logic_error("misaligned address");
}

inline void Load16(const void* from, uint32_t* words) {
  RequireAligned(from);
  std::memcpy(words, from, 16);
}

inline void Store16(const uint32_t* words, void* to) {
  RequireAligned(to);
  std::memcpy(to, words, 16);
}

inline float WidenF16(uint16_t bits) {
  float value;
  cpu::ActiveKernels().format[SELFGATE_F16]->widen(&bits, &value, 1);
  return value;
}

template <class Stored>
uint32_t NarrowPair(float first, float second) {
  const float pair[] = {first, second};
  uint32_t word;
  const int dtype = std::is_same_v<Stored, math::F16> ? SELFGATE_F16 : SELFGATE_BF16;
  cpu::ActiveKernels().format[dtype]->narrow(pair, &word, 2);
  return word;
}

}  // namespace selfgate::cuda
