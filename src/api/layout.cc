#include "api/layout.h"

#include <cstdlib>

namespace selfgate {

char* Walk::Address(int64_t position) const {
  int64_t offset = 0;
  for (int axis = 0; axis + 1 < rank; ++axis) {
    offset += position % shape[axis] * strides[axis];
    position /= shape[axis];
  }
  return data + (offset + position * strides[rank - 1]) * element_size;
}

Layout::Layout(const Operands& operands)
    : operands_(operands),
      guide_(operands[operands.count > operands.inputs ? operands.inputs : 0]) {
  // An insertion sort, as the axes are few and usually in order already.
  for (int axis = guide_.rank - 1; axis >= 0; --axis) {
    if (guide_.shape[axis] == 1) continue;
    size_ *= guide_.shape[axis];
    int place = rank_++;
    for (; place > 0 && guide_.strides != nullptr &&
           std::abs(guide_.strides[order_[place - 1]]) > std::abs(guide_.strides[axis]);
         --place) {
      order_[place] = order_[place - 1];
    }
    order_[place] = axis;
  }
  for (int k = 0; k < operands.count; ++k) {
    Walk& walk = walks_[k];
    walk.data = static_cast<char*>(operands[k].data);
    walk.element_size = ElementSize(operands[k]);
    walk.shape[0] = rank_ == 0 ? 1 : guide_.shape[order_[0]];
    walk.strides[0] = rank_ == 0 ? 1 : StrideOf(operands[k], order_[0]);
    int last = 0;
    for (int place = 1; place < rank_; ++place) {
      const int64_t extent = guide_.shape[order_[place]];
      const int64_t stride = StrideOf(operands[k], order_[place]);
      if (stride == walk.shape[last] * walk.strides[last]) {
        walk.shape[last] *= extent;
      } else {
        walk.shape[++last] = extent;
        walk.strides[last] = stride;
      }
    }
    walk.rank = last + 1;
    contiguous_ &= walk.IsContiguous();
  }
}

Channels Layout::ChannelsAlong(int axis, int64_t count) const {
  if (count == 1) return {1, size_, -1};
  if (axis < 0) axis += guide_.rank;
  int64_t inner = 1;
  for (int place = 0; order_[place] != axis; ++place) inner *= guide_.shape[order_[place]];
  return {count, inner, axis};
}

}  // namespace selfgate
