// Per-channel numbers in device memory, of any float dtype, and the sums that fill them.
#pragma once

#include "cuda/packet.h"

namespace selfgate::cuda {

struct ChannelValues {
  char* data = nullptr;
  int64_t stride = 0;  // In bytes; 0 for a single value.
  int dtype = SELFGATE_F64;

  static ChannelValues Of(const selfgate_view* view) {
    if (view == nullptr) return {};
    ChannelValues values{static_cast<char*>(view->data), 0, view->dtype};
    for (int axis = 0; axis < view->rank; ++axis)
      values.stride += StrideOf(*view, axis) * ElementSize(*view);
    return values;
  }

  template <class T>
  SELFGATE_DEVICE T Read(int64_t channel) const {
    const char* at = data + channel * stride;
    if (dtype == SELFGATE_F32) return *reinterpret_cast<const float*>(at);
    if (dtype == SELFGATE_F64) return static_cast<T>(*reinterpret_cast<const double*>(at));
    const uint16_t bits = *reinterpret_cast<const uint16_t*>(at);
    return dtype == SELFGATE_F16 ? WidenF16(bits) : BitCast<float>(uint32_t{bits} << 16);
  }

  SELFGATE_DEVICE void Write(int64_t channel, double value) const {
    char* at = data + channel * stride;
    const auto single = static_cast<float>(value);
    if (dtype == SELFGATE_F64) {
      *reinterpret_cast<double*>(at) = value;
    } else if (dtype == SELFGATE_F32) {
      *reinterpret_cast<float*>(at) = single;
    } else {
      *reinterpret_cast<uint16_t*>(at) = dtype == SELFGATE_F16 ? NarrowPair<math::F16>(single, 0)
                                                               : NarrowPair<math::Bf16>(single, 0);
    }
  }
};

// Cuts `count` terms into one equal run for each value of `sums`, and adds each run up.
void SumInto(Queue& queue, ChannelValues terms, int64_t count, const selfgate_view& sums);

}  // namespace selfgate::cuda
