// Presents a range of strided arrays as contiguous pieces, copying only what is not contiguous.
#pragma once

#include <algorithm>

#include "api/layout.h"

namespace selfgate {

inline constexpr int64_t kTileSize = 1024;

// Between positions [begin, begin + count) of an array and a contiguous buffer.
void Gather(const Walk& walk, int64_t begin, int64_t count, void* buffer);
void Scatter(const Walk& walk, int64_t begin, int64_t count, void* buffer);

// Calls visit(pointers, position, count) on consecutive pieces of at most `longest` elements.
template <class Visit>
void ForEachTile(const Layout& layout, int64_t begin, int64_t end, int64_t longest, Visit visit) {
  // Shorter rows are cheaper to pack together than to finish one by one.
  constexpr int64_t kShortestRow = 256;
  alignas(64) char buffers[math::kMaxOperands][kTileSize * sizeof(double)];
  void* pointers[math::kMaxOperands];
  bool copied[math::kMaxOperands];
  for (int k = 0; k < layout.count(); ++k) {
    const Walk& walk = layout[k];
    copied[k] = walk.strides[0] != 1 || (walk.rank > 1 && walk.shape[0] < kShortestRow);
    if (copied[k]) longest = std::min(longest, kTileSize);
  }
  for (int64_t position = begin; position < end;) {
    int64_t count = std::min(longest, end - position);
    for (int k = 0; k < layout.count(); ++k) {
      const Walk& walk = layout[k];
      pointers[k] = copied[k] ? buffers[k] : walk.Address(position);
      if (copied[k] || walk.rank == 1) continue;
      count = std::min(count, walk.shape[0] - position % walk.shape[0]);
    }
    for (int k = 0; k < layout.inputs(); ++k) {
      if (!copied[k]) continue;
      if (layout[k].rank > 1 || layout[k].strides[0] != 0) {
        Gather(layout[k], position, count, buffers[k]);
      } else if (position == begin) {  // One value throughout, as the gradient of a sum is.
        Gather(layout[k], begin, std::min(longest, end - begin), buffers[k]);
      }
    }
    visit(pointers, position, count);
    for (int k = layout.inputs(); k < layout.count(); ++k) {
      if (copied[k]) Scatter(layout[k], position, count, buffers[k]);
    }
    position += count;
  }
}

}  // namespace selfgate
