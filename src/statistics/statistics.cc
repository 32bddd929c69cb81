#include "statistics/statistics.h"

#include <algorithm>
#include <bit>

#include "api/checks.h"
#include "api/float_mode.h"
#include "api/tiles.h"
#include "cpu/kernels.h"

namespace selfgate {
namespace {

// Counts for every possible bin, while a tensor is read.
class Tally {
 public:
  explicit Tally(bool wanted) : counts_(wanted ? 2 * kHalf : 0) {}

  template <class T>
  void Add(const T* x, int64_t count) {
    if (counts_.empty()) return;
    int64_t* counts = counts_.data();
#pragma GCC unroll 4
    for (int64_t i = 0; i < count; ++i)
      ++counts[std::bit_cast<uint32_t>(static_cast<float>(x[i])) >> Bin::kDroppedBits];
  }

  void Add(const std::vector<Bin>& bins) {
    for (const Bin& bin : bins) counts_.at(bin.bits) += static_cast<int64_t>(bin.count);
  }

  std::vector<Bin> Occupied() const {
    constexpr int kFinite = 0x7F800000 >> Bin::kDroppedBits;
    std::vector<Bin> bins;
    for (int k = -kFinite; k < kFinite && !counts_.empty(); ++k) {
      const uint32_t bits = k < 0 ? kHalf - 1 - k : k;
      if (counts_[bits] != 0) bins.push_back({bits, static_cast<double>(counts_[bits])});
    }
    return bins;
  }

 private:
  static constexpr int kHalf = 1 << (31 - Bin::kDroppedBits);

  std::vector<int64_t> counts_;
};

// The kernel's table. Short runs would cost a call each, so they get a column for each element.
class Table {
 public:
  Table(Channels channels, int64_t size) : channels_(channels), size_(size) {
    constexpr int64_t kShortestRun = 32;
    constexpr int64_t kFewestColumns = 64;
    each_ = channels.inner < kShortestRun;
    const int64_t cycle = channels.count * channels.inner;
    columns_ = each_ ? (kFewestColumns + cycle - 1) / cycle * cycle : channels.count;
    cells_.resize(cpu::kSummaryRows * columns_);
    std::fill_n(&cells_[cpu::kLow * columns_], columns_, HUGE_VAL);
    std::fill_n(&cells_[cpu::kHigh * columns_], columns_, -HUGE_VAL);
  }

  template <class T>
  void Add(const cpu::ChannelKernels<T>& loops, const T* x, int64_t position, int64_t count) {
    const int64_t length = each_ ? columns_ : channels_.inner;
    for (const int64_t end = position + count; position < end;) {
      const int64_t phase = position % length;
      const int64_t run = std::min(length - phase, end - position);
      double* column = &cells_[each_ ? phase : position / length % columns_];
      loops.summarise[each_](x, run, column, columns_);
      x += run;
      position += run;
    }
  }

  std::vector<Summary> Summaries() const {
    std::vector<Summary> summaries(channels_.count);
    for (int64_t column = 0; column < columns_; ++column) {
      const auto at = [&](int row) { return cells_[row * columns_ + column]; };
      summaries[(each_ ? column / channels_.inner : column) % channels_.count].Merge(
          {0, at(cpu::kSum), at(cpu::kSquares), at(cpu::kLow), at(cpu::kHigh), at(cpu::kNaNs),
           at(cpu::kPlusInfinities), at(cpu::kMinusInfinities)});
    }
    const int64_t per_channel = size_ / channels_.count;
    for (Summary& each : summaries) each.count = per_channel - each.NonFinite();
    return summaries;
  }

 private:
  Channels channels_;
  int64_t size_;
  bool each_;
  int64_t columns_;
  std::vector<double> cells_;
};

void MergeChannels(Statistics& into, const std::vector<Summary>& channels) {
  if (into.channels.empty()) into.channels.resize(channels.size());
  if (!channels.empty() && into.channels.size() != channels.size()) {
    into.channels = {into.Total()};
    into.axis.reset();
  }
  for (size_t c = 0; c < channels.size(); ++c)
    into.channels[c % into.channels.size()].Merge(channels[c]);
}

double EdgeOf(uint32_t bits, bool outer) {
  return std::bit_cast<float>((bits << Bin::kDroppedBits) |
                              (outer ? (1U << Bin::kDroppedBits) - 1 : 0));
}

}  // namespace

void Summary::Merge(const Summary& other) {
  count += other.count;
  sum += other.sum;
  squares += other.squares;
  low = std::min(low, other.low);
  high = std::max(high, other.high);
  nans += other.nans;
  plus_infinities += other.plus_infinities;
  minus_infinities += other.minus_infinities;
}

double Bin::Low() const { return std::min(EdgeOf(bits, false), EdgeOf(bits, true)); }
double Bin::High() const { return std::max(EdgeOf(bits, false), EdgeOf(bits, true)); }

void Statistics::Add(const selfgate_view& x) {
  const Operands operands{1, 1, {{"x", &x}}};
  CheckFloatOperands(operands);
  if (x.device != SELFGATE_CPU) throw Error(SELFGATE_BAD_DEVICE, "statistics need x on the cpu");
  if (SizeOf(x) == 0) return;
  const DefaultFloatMode mode;
  const Layout layout(operands);
  const int along = axis && *axis >= -x.rank && *axis < x.rank ? (*axis + x.rank) % x.rank : -1;
  Table table(layout.ChannelsAlong(along, along < 0 ? 1 : x.shape[along]), layout.size());
  Tally tally(has_histogram);
  const cpu::Kernels& kernels = cpu::ActiveKernels();
  const auto widen = kernels.format[x.dtype]->widen;
  alignas(64) float widened[kTileSize];
  ForEachTile(layout, 0, layout.size(), kTileSize, [&](void* const* tile, int64_t at, int64_t n) {
    const auto add = [&](const auto& loops, const auto* values) {
      table.Add(loops, values, at, n);
      tally.Add(values, n);
    };
    if (x.dtype == SELFGATE_F64) return add(*kernels.twice, static_cast<const double*>(tile[0]));
    if (widen != nullptr) widen(tile[0], widened, n);
    add(*kernels.single, widen != nullptr ? widened : static_cast<const float*>(tile[0]));
  });
  samples += x.rank > 1 ? x.shape[0] : 1;
  MergeChannels(*this, table.Summaries());
  tally.Add(bins);
  bins = tally.Occupied();
}

void Statistics::Merge(const Statistics& other) {
  samples += other.samples;
  MergeChannels(*this, other.channels);
  variety.Merge(other.variety);
  if (!has_histogram) return;
  Tally tally(true);
  tally.Add(bins);
  tally.Add(other.bins);
  bins = tally.Occupied();
}

Summary Statistics::Total() const {
  Summary total;
  for (const Summary& channel : channels) total.Merge(channel);
  return total;
}

double Statistics::Spread() const {
  double variances = 0;
  for (const Summary& channel : channels) {
    if (channel.count > 0) variances += std::pow(channel.Deviation(), 2);
  }
  return std::sqrt(variances / channels.size());
}

double Statistics::Quantile(double share) const {
  const Summary total = Total();
  double left = share * total.count;
  for (const Bin& bin : bins) {
    if (left <= bin.count) {
      const double value = std::lerp(bin.Low(), bin.High(), left / bin.count);
      return std::clamp(value, total.low, total.high);
    }
    left -= bin.count;
  }
  return total.high;
}

std::vector<double> Statistics::Shares(double low, double high, int count) const {
  std::vector<double> shares(count);
  const double total = Total().count;
  const auto place = [&](double x) { return (x - low) / (high - low) * count; };
  for (const Bin& bin : bins) {
    const double from = place(bin.Low());
    const double to = std::max(place(bin.High()), from + 1e-6);
    if (!(to > 0 && from < count)) continue;
    for (int k = static_cast<int>(std::max(from, 0.0)); k < count && k < to; ++k) {
      const double overlap = std::min<double>(to, k + 1) - std::max<double>(from, k);
      shares[k] += bin.count / total * overlap / (to - from);
    }
  }
  return shares;
}

}  // namespace selfgate
