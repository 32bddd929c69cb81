#include "calibrate/budget.h"

#include <algorithm>
#include <cmath>
#include <numbers>
#include <numeric>

#include "api/errors.h"

namespace selfgate::calibrate {
namespace {

bool IsHeldBack(int64_t index, int64_t count) {
  constexpr int64_t kEvery = 5;
  constexpr int64_t kMost = 256;
  const int64_t step = std::max(kEvery, (count + kMost - 1) / kMost);
  return index % step == kEvery - 1 && index / step < kMost;
}

// Steps of the golden ratio cover a range evenly from the start, and are the same on any machine.
void Scatter(std::vector<int64_t>& items) {
  const int64_t count = std::ssize(items);
  int64_t step = std::llround(count * (std::numbers::phi - 1));
  while (std::gcd(step, count) > 1) ++step;
  const std::vector<int64_t> in_order = items;
  for (int64_t k = 0; k < count; ++k) items[k] = in_order[k * step % count];
}

}  // namespace

Split::Split(int64_t count) {
  for (int64_t index = 0; index < count; ++index)
    (IsHeldBack(index, count) ? held_back : fitting).push_back(index);
  Scatter(fitting);
  Scatter(held_back);
}

void RequireSamples(int64_t count, bool varies) {
  constexpr int64_t kFewest = 16;
  if (count < kFewest) {
    Fail(SELFGATE_BAD_ARGUMENT, "the data has ", count, " samples, or fixed batches; at least ",
         kFewest, " are needed");
  }
  if (!varies) Fail(SELFGATE_BAD_ARGUMENT, "the data is constant: its samples are all the same");
}

void CheckBudget(double budget) {
  if (budget > 0 && std::isfinite(budget)) return;
  Fail(SELFGATE_BAD_ARGUMENT, "the budget is ", budget,
       "; it must be a positive error, such as 0.1");
}

std::vector<int> MostWithin(double budget, std::span<const double> harms,
                            const std::function<double(const std::vector<int>&)>& error_of) {
  std::vector<int> order(harms.size()), best;
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, {},
                           [&](int k) { return std::isnan(harms[k]) ? HUGE_VAL : harms[k]; });
  for (size_t failing = order.size(); failing > best.size() + 1;) {
    std::vector<int> tried(order.data(), order.data() + (best.size() + failing) / 2);
    std::ranges::sort(tried);
    if (error_of(tried) <= budget) {
      best = tried;
    } else {
      failing = tried.size();
    }
  }
  return best;
}

}  // namespace selfgate::calibrate
