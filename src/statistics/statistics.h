// A tensor's moments, range, histogram and non-finite counts, in one pass over it.
#pragma once

#include <selfgate/selfgate.hpp>

#include <cmath>
#include <optional>
#include <vector>

#include "statistics/variety.h"

namespace selfgate {

// All but the last three members describe the finite values.
struct Summary {
  double count = 0;
  double sum = 0;
  double squares = 0;
  double low = HUGE_VAL;
  double high = -HUGE_VAL;
  double nans = 0;
  double plus_infinities = 0;
  double minus_infinities = 0;

  void Merge(const Summary& other);

  double Mean() const { return sum / count; }
  double Rms() const { return std::sqrt(squares / count); }
  double Deviation() const { return std::sqrt(std::max(squares / count - Mean() * Mean(), 0.0)); }
  double Largest() const { return std::max({-low, high, 0.0}); }
  double NonFinite() const { return nans + plus_infinities + minus_infinities; }
};

// A bin is the leading bits of an f32, so it is 3% wide at most and needs no range beforehand.
struct Bin {
  static constexpr int kDroppedBits = 18;

  uint32_t bits;
  double count;

  double Low() const;
  double High() const;
  double Centre() const { return (Low() + High()) / 2; }
};

struct Statistics {
  std::optional<int> axis;  // Of the channels. Dropped if their number turns out to vary.
  bool has_histogram = false;
  double samples = 0;  // The extents of the first axis, added up.
  std::vector<Summary> channels;
  std::vector<Bin> bins;  // Those that are occupied, in rising order.
  Variety variety{};      // Left empty by `Add`, as few tensors need it.

  // Any float dtype and strides, on the CPU.
  void Add(const selfgate_view& x);
  void Merge(const Statistics& other);

  Summary Total() const;

  // The deviation within a channel, which biases have no part in.
  double Spread() const;

  double Quantile(double share) const;

  // The share of the finite values in each of `count` equal steps from `low` to `high`.
  std::vector<double> Shares(double low, double high, int count) const;
};

}  // namespace selfgate
