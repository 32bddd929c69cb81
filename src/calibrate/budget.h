// How much of a model a lossy change can take, and which data it is judged on.
#pragma once

#include <cstdint>
#include <functional>
#include <span>
#include <vector>

namespace selfgate::calibrate {

// The positions of the samples to fit on, and of those to judge on: every fifth, up to a number,
// spread over all the data. Data is often sorted by class, so both lists come in an order of which
// any stretch is like the whole.
struct Split {
  explicit Split(int64_t count);

  std::vector<int64_t> fitting;
  std::vector<int64_t> held_back;
};

// Throws unless there are enough samples, and they differ.
void RequireSamples(int64_t count, bool varies);

void CheckBudget(double budget);

// The most parts, gentlest first by `harms`, whose error is within the budget, in their own order.
// All of them together are known to exceed it. Errors do not add up, so each set is measured whole.
std::vector<int> MostWithin(double budget, std::span<const double> harms,
                            const std::function<double(const std::vector<int>&)>& error_of);

}  // namespace selfgate::calibrate
