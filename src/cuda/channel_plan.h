// Shares packets among threads so that each thread keeps the same channels throughout. It can then
// load their parameters once, and sum for them in registers.
#pragma once

#include "cuda/geometry.h"

namespace selfgate::cuda {

// A group is one channel, or with channels last, the channels of one column of packets. Its items
// are dealt out to `slots` threads. The plan depends on the shape alone, so sums are repeatable.
template <int kOperands>
struct ChannelPlan {
  bool last;
  Geometry<kOperands> geometry;
  int64_t channel_strides[kOperands] = {};
  int64_t channels;
  int64_t groups;
  int64_t items;
  int64_t slots;
  Divisor fastest;  // Neighbouring threads have to touch neighbouring memory.

  ChannelPlan(const Layout& layout, Channels along)
      : last(along.count > 1 && along.inner == 1),
        geometry(layout, last ? -1 : along.axis, last ? along.axis : -1),
        channels(along.count),
        groups(last ? geometry.extents[0].value : channels),
        items(last ? geometry.packets / groups : geometry.packets) {
    constexpr int64_t kThreadsToFillAGpu = 1 << 18;
    constexpr int64_t kFewestItemsPerThread = 4;
    // With channels last, each thread leaves a sum for several channels, so fewer are better.
    const int64_t threads = last ? kThreadsToFillAGpu / 2 : kThreadsToFillAGpu;
    slots = std::min(CeilDivide(items, kFewestItemsPerThread),
                     std::max<int64_t>(threads / groups, last ? 1 : 32));
    fastest = Divisor(last ? groups : slots);
    for (int k = 0; k < kOperands && !last && channels > 1; ++k) {
      channel_strides[k] = StrideOf(layout.view(k), along.axis) * layout[k].element_size;
    }
  }

  int64_t Blocks() const { return CeilDivide(groups * slots, kBlockThreads); }

  // Returns false for the threads past the last.
  SELFGATE_DEVICE bool Assign(int64_t block, int thread, int64_t& group, int64_t& slot) const {
    int64_t slow = block * kBlockThreads + thread;
    const int64_t fast = fastest.Split(slow);
    group = last ? fast : slow;
    slot = last ? slow : fast;
    return group < groups && slot < slots;
  }

  // The channel of element j of a group's packets. Padding counts as the last channel.
  template <int kLength>
  SELFGATE_DEVICE int64_t ChannelOf(int64_t group, int j) const {
    if (!last) return group;
    return group * kLength + j < channels ? group * kLength + j : channels - 1;
  }

  template <int kLength>
  SELFGATE_DEVICE Place<kOperands> Locate(int64_t group, int64_t item) const {
    Place<kOperands> place = geometry.template Locate<kLength>(last ? item * groups + group : item);
    for (int k = 0; k < kOperands; ++k) place.address[k] += group * channel_strides[k];
    return place;
  }
};

}  // namespace selfgate::cuda
