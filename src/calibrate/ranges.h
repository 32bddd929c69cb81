// The 8-bit range that loses the least of a tensor.
#pragma once

#include "statistics/statistics.h"

namespace selfgate::calibrate {

struct Range {
  double low;
  double high;
};

// Always holds 0. With `next`, the error counts after that activation, so the range ends where it
// is flat.
Range BestRange(const Statistics& seen, const std::optional<Activation>& next, bool symmetric);

// The values that f takes over a range, and 0. Its minimum may lie inside.
Range ImageOf(const Activation& f, Range range);

}  // namespace selfgate::calibrate
