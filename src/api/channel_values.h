// Moves per-channel numbers between the caller's views, of any float dtype, and doubles.
#pragma once

#include <span>
#include <vector>

#include "api/arrays.h"

namespace selfgate {

// A view of one value fills all `count`.
std::vector<double> ReadChannelValues(const selfgate_view& view, int64_t count);

// A view of one value gets the sum. A null view is skipped.
void WriteChannelValues(std::span<const double> values, const selfgate_view* view);

}  // namespace selfgate
