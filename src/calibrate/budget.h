// How much of a model a lossy change can take, and which data it is judged on.
#pragma once

#include <cstdint>
#include <functional>
#include <span>
#include <vector>

namespace selfgate::calibrate {

// Every fifth sample, up to a number. Where `count` is known, they are spread over all the data.
bool IsHeldBack(int64_t index, int64_t count);

// Throws unless there are enough samples, and they differ.
void RequireSamples(int64_t count, bool varies);

void CheckBudget(double budget);

// The most parts, gentlest first by `harms`, whose error is within the budget, in their own order.
// All of them together are known to exceed it. Errors do not add up, so each set is measured whole.
std::vector<int> MostWithin(double budget, std::span<const double> harms,
                            const std::function<double(const std::vector<int>&)>& error_of);

}  // namespace selfgate::calibrate
