#include "api/tiles.h"

#include <cstring>

namespace selfgate {
namespace {

template <size_t kBytes, bool kGather>
void Move(char* strided, char* packed) {
  std::memcpy(kGather ? packed : strided, kGather ? strided : packed, kBytes);
}

// Short contiguous rows go as fixed-size pieces, the last overlapping, to avoid a call per row.
template <size_t kPiece, bool kGather>
void MoveRows(char* strided, int64_t pitch, char* packed, int64_t rows, int64_t bytes) {
  const int64_t last = bytes - static_cast<int64_t>(kPiece);
  for (int64_t row = 0; row < rows; ++row, packed += bytes) {
    char* start = strided + row * pitch;
    for (int64_t at = 0; at < last; at += kPiece) Move<kPiece, kGather>(start + at, packed + at);
    Move<kPiece, kGather>(start + last, packed + last);
  }
}

// A block of `rows` rows of `length` elements. `step` and `pitch` are in bytes.
template <int64_t kSize, bool kGather>
void MoveBlock(char* strided, int64_t step, int64_t pitch, char* packed, int64_t rows,
               int64_t length) {
  const int64_t bytes = length * kSize;
  if (step == kSize && bytes >= 32)
    return MoveRows<32, kGather>(strided, pitch, packed, rows, bytes);
  if (step == kSize && bytes >= 8) return MoveRows<8, kGather>(strided, pitch, packed, rows, bytes);
  if (length < 8 || (pitch == kSize && rows >= 8)) {  // Transposed: read along the memory.
    for (int64_t i = 0; i < length; ++i) {
#pragma GCC unroll 4
      for (int64_t row = 0; row < rows; ++row) {
        Move<kSize, kGather>(strided + i * step + row * pitch, packed + row * bytes + i * kSize);
      }
    }
    return;
  }
  for (int64_t row = 0; row < rows; ++row) {
#pragma GCC unroll 4
    for (int64_t i = 0; i < length; ++i) {
      Move<kSize, kGather>(strided + row * pitch + i * step, packed + row * bytes + i * kSize);
    }
  }
}

template <int64_t kSize, bool kGather>
void MoveRange(const Walk& walk, int64_t position, int64_t count, char* packed) {
  const int64_t width = walk.shape[0];
  const int64_t pitch = walk.rank > 1 ? walk.strides[1] * kSize : 0;
  while (count > 0) {
    const int64_t length = std::min(count, width - position % width);
    int64_t rows = 1;
    if (length == width && walk.rank > 1) {
      rows = std::min(count / width, walk.shape[1] - position / width % walk.shape[1]);
    }
    MoveBlock<kSize, kGather>(walk.Address(position), walk.strides[0] * kSize, pitch, packed, rows,
                              length);
    position += rows * length;
    count -= rows * length;
    packed += rows * length * kSize;
  }
}

template <bool kGather>
void MoveAnySize(const Walk& walk, int64_t begin, int64_t count, void* buffer) {
  auto* packed = static_cast<char*>(buffer);
  switch (walk.element_size) {
    case 1:
      return MoveRange<1, kGather>(walk, begin, count, packed);
    case 2:
      return MoveRange<2, kGather>(walk, begin, count, packed);
    case 4:
      return MoveRange<4, kGather>(walk, begin, count, packed);
    default:
      return MoveRange<8, kGather>(walk, begin, count, packed);
  }
}

}  // namespace

void Gather(const Walk& walk, int64_t begin, int64_t count, void* buffer) {
  MoveAnySize<true>(walk, begin, count, buffer);
}

void Scatter(const Walk& walk, int64_t begin, int64_t count, void* buffer) {
  MoveAnySize<false>(walk, begin, count, buffer);
}

}  // namespace selfgate
