// One pass over arrays in tiles of the type that they are computed in, with per-channel
// coefficients at hand and per-channel sums kept.
#pragma once

#include <new>
#include <vector>

#include "api/backend.h"
#include "api/channelwise.h"
#include "api/threads.h"
#include "api/tiles.h"
#include "cpu/kernels.h"

namespace selfgate {

// Vectors that straddle cache lines are slow to load and slower to store.
template <class T>
struct LineAligned {
  using value_type = T;
  T* allocate(size_t count) {
    return static_cast<T*>(::operator new (count * sizeof(T), std::align_val_t{64}));
  }
  void deallocate(T* memory, size_t /*count*/) { ::operator delete (memory, std::align_val_t{64}); }
  bool operator==(const LineAligned&) const = default;
};

template <class T>
class ChannelPass {
 public:
  // Part of a tile. It lies in one channel, or else has coefficients and sums for each element.
  struct Run {
    int64_t offset;
    size_t count;
    bool each;
    cpu::Line<T> line;
    T* first;
    T* second;
  };

  class Tile {
   public:
    T* operand[math::kMaxOperands];
    int64_t count;
    cpu::Traffic traffic;  // The arrays themselves, for the activation to prefetch meanwhile.

    template <class Visit>
    void ForEachRun(Visit visit) const {
      pass_->ForEachRun<false>(position_, count, block_, visit);
    }

    // The same, where the visitor adds to the run's sums.
    template <class Visit>
    void SumEachRun(Visit visit) const {
      pass_->ForEachRun<true>(position_, count, block_, visit);
    }

   private:
    friend ChannelPass;
    ChannelPass* pass_;
    int64_t position_;
    int64_t block_;
  };

  ChannelPass(const Call& call, Channels channels, const ChannelLines& lines)
      : call_(call), kernels_(cpu::ActiveKernels()), channels_(channels) {
    // Short runs would cost a call each, so their coefficients are laid out element by element.
    constexpr int64_t kShortestRun = 32;
    each_ = channels.inner < kShortestRun;
    const int64_t cycle = channels.count * (each_ ? channels.inner : 1);
    period_ =
        each_ ? std::min((kTileSize / 2 + cycle - 1) / cycle * cycle, call.layout.size()) : cycle;
    coefficients_.resize(3 * period_);
    rounding_.resize(channels.count);
    for (int64_t c = 0; c < channels.count; ++c) {
      rounding_[c] = lines.centre[c] - static_cast<T>(lines.centre[c]);
    }
    ForEachSlot([&](int64_t slot, int64_t c) {
      coefficients_[slot] = static_cast<T>(lines.centre[c]);
      coefficients_[period_ + slot] = static_cast<T>(lines.scale[c]);
      coefficients_[2 * period_ + slot] = static_cast<T>(
          rounding_[c] == 0 ? lines.shift[c] : lines.shift[c] - rounding_[c] * lines.scale[c]);
    });
  }

  const cpu::Kernels& kernels() const { return kernels_; }

  const cpu::ChannelKernels<T>& loops() const {
    if constexpr (sizeof(T) == 4) {
      return *kernels_.single;
    } else {
      return *kernels_.twice;
    }
  }

  template <class Visit>
  void Map(Visit visit) {
    ParallelFor(call_.context, call_.layout.size(), kLeastBlock,
                [&](int64_t begin, int64_t end) { VisitRange(begin, end, 0, visit); });
  }

  // The blocks depend on the shape alone, and are added in order, so threads change no bit.
  template <class Visit>
  ChannelSums Reduce(Visit visit) {
    constexpr int64_t kMostBlocks = 64;
    constexpr int64_t kTermsPerShortSum = 64;  // Then it moves into a double.
    const int64_t size = call_.layout.size();
    const int64_t span = std::max(kLeastBlock, kTermsPerShortSum * period_);
    const int64_t block = (size + span * kMostBlocks - 1) / (span * kMostBlocks) * span;
    const int64_t blocks = (size + block - 1) / block;
    block_sums_.assign(blocks * 2 * channels_.count, 0);
    short_sums_.assign(each_ ? blocks * 2 * period_ : 0, 0);
    ParallelFor(call_.context, size, block, [&](int64_t begin, int64_t end) {
      for (int64_t at = begin; at < end; at += span) {
        VisitRange(at, std::min(at + span, end), at / block, visit);
        if (each_) MoveShortSums(at / block);
      }
    });
    ChannelSums sums(channels_.count);
    for (int64_t b = 0; b < blocks; ++b) {
      for (int64_t c = 0; c < channels_.count; ++c) {
        sums[c].first += BlockSums(b, c)[0];
        sums[c].second += BlockSums(b, c)[1];
      }
    }
    return sums;
  }

  // How far the channel's centre is from the T that stands for it.
  double CentreRounding(int64_t channel) const { return rounding_[channel]; }

 private:
  static constexpr int64_t kLeastBlock = 1 << 14;

  template <class Visit>
  void ForEachSlot(Visit visit) const {
    const int64_t repeats = each_ ? channels_.inner : 1;
    for (int64_t slot = 0; slot < period_;) {
      for (int64_t c = 0; c < channels_.count; ++c) {
        for (int64_t i = 0; i < repeats; ++i) visit(slot++, c);
      }
    }
  }

  double* BlockSums(int64_t block, int64_t channel) {
    return &block_sums_[2 * (block * channels_.count + channel)];
  }

  void MoveShortSums(int64_t block) {
    T* sums = &short_sums_[2 * block * period_];
    ForEachSlot([&](int64_t slot, int64_t c) {
      BlockSums(block, c)[0] += std::exchange(sums[slot], 0);
      BlockSums(block, c)[1] += std::exchange(sums[period_ + slot], 0);
    });
  }

  template <bool kSum, class Visit>
  void ForEachRun(int64_t position, int64_t count, int64_t block, Visit visit) {
    const int64_t length = each_ ? period_ : channels_.inner;
    int64_t phase = position % length;
    int64_t channel = each_ ? 0 : position / length % period_;
    for (int64_t offset = 0; offset < count; phase = 0) {
      const int64_t run = std::min(length - phase, count - offset);
      const T* centre = &coefficients_[each_ ? phase : channel];
      T own[2] = {};
      T* first = kSum && each_ ? &short_sums_[2 * block * period_ + phase] : own;
      visit(Run{offset,
                static_cast<size_t>(run),
                each_,
                {centre, centre + period_, centre + 2 * period_},
                first,
                kSum && each_ ? first + period_ : own + 1});
      if (kSum && !each_) {
        BlockSums(block, channel)[0] += own[0];
        BlockSums(block, channel)[1] += own[1];
      }
      offset += run;
      if (++channel == period_) channel = 0;
    }
  }

  template <class Visit>
  void VisitRange(int64_t begin, int64_t end, int64_t block, Visit& visit) {
    const Layout& layout = call_.layout;
    const cpu::FormatKernels& format = *kernels_.format[call_.dtype];
    const bool narrow = format.widen != nullptr;
    alignas(64) float widened[3][kTileSize];
    ForEachTile(
        layout, begin, end, kTileSize / 2, [&](void* const* stored, int64_t at, int64_t count) {
          Tile tile{};
          tile.count = count;
          tile.pass_ = this;
          tile.position_ = at;
          tile.block_ = block;
          for (int k = 0; k < layout.count(); ++k) {
            tile.operand[k] = static_cast<T*>(narrow ? widened[k] : stored[k]);
            if (narrow && k < layout.inputs()) format.widen(stored[k], widened[k], count);
          }
          tile.traffic = {
              {stored[0], stored[layout.count() / 2], stored[layout.count() - 1], stored[0]},
              false};
          visit(tile);
          for (int k = layout.inputs(); narrow && k < layout.count(); ++k) {
            format.narrow(widened[k], stored[k], count);
          }
        });
  }

  const Call& call_;
  const cpu::Kernels& kernels_;
  Channels channels_;
  bool each_;
  int64_t period_;                               // Slots until the coefficients repeat.
  std::vector<T, LineAligned<T>> coefficients_;  // Centres, scales and shifts, by slot.
  std::vector<double> rounding_;
  std::vector<T, LineAligned<T>> short_sums_;
  std::vector<double> block_sums_;
};

}  // namespace selfgate
