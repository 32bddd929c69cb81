// A tensor's distribution in one pass, and the 8-bit range that loses the least of it.
#pragma once

#include <selfgate/selfgate.hpp>

#include <cmath>
#include <optional>
#include <span>
#include <vector>

namespace selfgate::calibrate {

struct Range {
  double low;
  double high;
};

// Bins are the leading bits of a float, so they are 3% wide and need no range beforehand.
class Histogram {
 public:
  void Add(std::span<const float> values);

  bool IsFinite() const { return finite_; }

  // Always holds 0. With `next`, the error counts after that activation, so the range ends
  // where it is flat.
  Range BestRange(const std::optional<Activation>& next, bool symmetric) const;

 private:
  static constexpr int kDroppedBits = 18;

  std::vector<uint64_t> counts_ = std::vector<uint64_t>(size_t{1} << (32 - kDroppedBits));
  float lowest_ = 0;
  float highest_ = 0;
  bool finite_ = true;
};

// The values that f takes over a range, and 0. Its minimum may lie inside.
Range ImageOf(const Activation& f, Range range);

}  // namespace selfgate::calibrate
