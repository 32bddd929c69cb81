// Everything that only a GPU can do. The tests replace this file, and run the rest on the host.
#pragma once

#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include <cub/block/block_reduce.cuh>

#include "cuda/runtime.h"
#include "math/formats.h"

#define SELFGATE_DEVICE __device__ __forceinline__
#define SELFGATE_UNROLL _Pragma("unroll")
#define SELFGATE_NO_UNROLL _Pragma("unroll 1")

namespace selfgate::cuda {

template <class Kernel>
__global__ void __launch_bounds__(kBlockThreads) Entry(const __grid_constant__ Kernel kernel) {
  kernel(int64_t{blockIdx.x}, static_cast<int>(threadIdx.x));
}

// Calls kernel(block, thread) for each thread of each block.
template <class Kernel>
void Launch(Queue& queue, int64_t blocks, const Kernel& kernel) {
  queue.Launch(reinterpret_cast<const void*>(Entry<Kernel>), blocks, &kernel);
}

// The sum over the block, in thread 0. The order of the additions is fixed.
SELFGATE_DEVICE double BlockSum(double value) {
  using Reduce = cub::BlockReduce<double, kBlockThreads>;
  __shared__ Reduce::TempStorage storage;
  return Reduce(storage).Sum(value);
}

// Within 1 ulp. The formulas call this, and those compile for the host as well.
SELFGATE_INLINE float ApproximateReciprocal(float x) {
#ifdef __CUDA_ARCH__
  asm("rcp.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
#else
  return 1 / x;
#endif
}

SELFGATE_DEVICE uint64_t MultiplyHigh(uint64_t a, uint64_t b) { return __umul64hi(a, b); }

// 16 aligned bytes in one access.
SELFGATE_DEVICE void Load16(const void* from, uint32_t* words) {
  const uint4 v = *static_cast<const uint4*>(from);
  words[0] = v.x, words[1] = v.y, words[2] = v.z, words[3] = v.w;
}

SELFGATE_DEVICE void Store16(const uint32_t* words, void* to) {
  __stwb(static_cast<uint4*>(to), make_uint4(words[0], words[1], words[2], words[3]));
}

SELFGATE_DEVICE float WidenF16(uint16_t bits) { return __half2float(__ushort_as_half(bits)); }

// Two numbers in one word, the first in the low half.
template <class Stored>
SELFGATE_DEVICE uint32_t NarrowPair(float first, float second) {
  uint32_t word;
  if constexpr (std::is_same_v<Stored, math::F16>) {
    const __half2 pair = __floats2half2_rn(first, second);
    memcpy(&word, &pair, sizeof word);
  } else {
    const __nv_bfloat162 pair = __floats2bfloat162_rn(first, second);
    memcpy(&word, &pair, sizeof word);
  }
  return word;
}

}  // namespace selfgate::cuda
