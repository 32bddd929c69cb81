// Puts the elements of a call's arrays in one order, and says where each element is.
#pragma once

#include "api/arrays.h"

namespace selfgate {

// One array in walking order, with its axes merged where they can be. The innermost comes first.
struct Walk {
  char* data;
  int element_size;
  int rank;  // At least 1.
  int64_t shape[SELFGATE_MAX_RANK];
  int64_t strides[SELFGATE_MAX_RANK];

  bool IsContiguous() const { return rank == 1 && strides[0] == 1; }
  char* Address(int64_t position) const;
};

// Position p of the walk is in channel p / inner % count.
struct Channels {
  int64_t count;
  int64_t inner;
  int axis;  // From the front, or -1 if there is one channel.
};

// The walk follows the memory order of the first output, or of the first input if there is none.
class Layout {
 public:
  // The operands are checked, and not empty.
  explicit Layout(const Operands& operands);

  int64_t size() const { return size_; }
  int inputs() const { return operands_.inputs; }
  int count() const { return operands_.count; }
  const Walk& operator[](int k) const { return walks_[k]; }
  bool IsContiguous() const { return contiguous_; }
  const selfgate_view& view(int k) const { return operands_[k]; }
  std::span<const int> axes() const { return {order_, static_cast<size_t>(rank_)}; }

  // `count` is 1, or the extent along `axis`.
  Channels ChannelsAlong(int axis, int64_t count) const;

 private:
  Operands operands_;
  const selfgate_view& guide_;
  int64_t size_ = 1;
  bool contiguous_ = true;
  int rank_ = 0;
  int order_[SELFGATE_MAX_RANK];  // The axes longer than 1, innermost first.
  Walk walks_[math::kMaxOperands];
};

}  // namespace selfgate
