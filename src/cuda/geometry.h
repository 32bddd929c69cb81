// Where a thread's elements are. Rows are cut into packets of 16 bytes, the last of which may be
// short.
#pragma once

#include <bit>

#include "api/errors.h"
#include "api/layout.h"
#include "cuda/device.cuh"

namespace selfgate::cuda {

inline constexpr int kPacketBytes = 16;
inline constexpr int kMostAxes = 12;

SELFGATE_INLINE int64_t CeilDivide(int64_t a, int64_t b) { return (a + b - 1) / b; }

// Divides numbers below 2^63 by multiplying, as a GPU has no integer division.
struct Divisor {
  int64_t value = 1;
  uint64_t magic = 1;
  int shift = 0;

  Divisor() = default;
  explicit Divisor(int64_t divisor)
      : value(divisor),
        shift(static_cast<int>(std::bit_width(static_cast<uint64_t>(divisor - 1)))) {
    magic = static_cast<uint64_t>((((__uint128_t{1} << shift) - divisor) << 64) / divisor + 1);
  }

  // Returns the remainder, and leaves the quotient in `n`.
  SELFGATE_DEVICE int64_t Split(int64_t& n) const {
    const auto quotient = static_cast<int64_t>((MultiplyHigh(n, magic) + n) >> shift);
    const int64_t remainder = n - quotient * value;
    n = quotient;
    return remainder;
  }
};

// One packet of each of kOperands arrays.
template <int kOperands>
struct Place {
  char* address[kOperands];
  int count;
};

// The axes that all the arrays can merge, innermost first. Strides are in bytes.
template <int kOperands>
struct Geometry {
  char* data[kOperands];
  int rank = 0;
  int64_t width = 1;  // Of axis 0, in elements.
  int64_t packets = 1;
  Divisor extents[kMostAxes];  // Axis 0 counts packets.
  int64_t strides[kMostAxes][kOperands] = {};

  // Leaves out the axis `without`, and keeps the axis `alone` from merging.
  explicit Geometry(const Layout& layout, int without = -1, int alone = -1) {
    const int size = layout[0].element_size;
    int64_t shape[kMostAxes] = {1};
    int previous = -1;
    for (int k = 0; k < kOperands; ++k) data[k] = layout[k].data;
    for (const int axis : layout.axes()) {
      if (axis == without) continue;
      int64_t step[kOperands];
      bool merges = rank > 0 && previous != alone;
      for (int k = 0; k < kOperands; ++k) {
        step[k] = StrideOf(layout.view(k), axis) * size;
        merges = merges && step[k] == shape[rank - 1] * strides[rank - 1][k];
      }
      previous = axis;
      if (merges) {
        shape[rank - 1] *= layout.view(0).shape[axis];
        continue;
      }
      if (rank == kMostAxes) {
        Fail(SELFGATE_BAD_SHAPE, "on CUDA, the arrays' strides must merge into ", kMostAxes,
             " axes or fewer");
      }
      shape[rank] = layout.view(0).shape[axis];
      std::copy_n(step, kOperands, strides[rank++]);
    }
    rank = std::max(rank, 1);
    width = shape[0];
    shape[0] = CeilDivide(width, kPacketBytes / size);
    for (int axis = 0; axis < rank; ++axis) {
      extents[axis] = Divisor(shape[axis]);
      packets *= shape[axis];
    }
  }

  template <int kLength>
  SELFGATE_DEVICE Place<kOperands> Locate(int64_t packet) const {
    const int64_t column = (rank == 1 ? packet : extents[0].Split(packet)) * kLength;
    Place<kOperands> place;
    place.count = width - column < kLength ? static_cast<int>(width - column) : kLength;
    for (int k = 0; k < kOperands; ++k) place.address[k] = data[k] + column * strides[0][k];
    SELFGATE_NO_UNROLL
    for (int axis = 1; axis < rank; ++axis) {
      const int64_t index = axis + 1 == rank ? packet : extents[axis].Split(packet);
      for (int k = 0; k < kOperands; ++k) place.address[k] += index * strides[axis][k];
    }
    return place;
  }
};

}  // namespace selfgate::cuda
