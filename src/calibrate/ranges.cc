#include "calibrate/ranges.h"

#include <algorithm>

#include "api/elementwise.h"

namespace selfgate::calibrate {
namespace {

constexpr double kSteps = 255;

// The occupied bins, with what an activation makes of each.
struct Bins {
  Activation f;
  std::vector<double> centres, weights, values, slopes;

  double Value(double x) const {
    EvaluateValues(f, {&x, 1}, &x);
    return x;
  }

  // Inside the range, rounding noise passes through the slope. Outside, values stick at its ends.
  double Error(Range range) const {
    const double noise = std::pow((range.high - range.low) / kSteps, 2) / 12;
    const double floor = Value(range.low);
    const double ceiling = Value(range.high);
    double error = 0;
    for (size_t i = 0; i < centres.size(); ++i) {
      const bool inside = centres[i] >= range.low && centres[i] <= range.high;
      const double lost = values[i] - (centres[i] < 0 ? floor : ceiling);
      error += weights[i] * (inside ? noise * slopes[i] * slopes[i] : lost * lost);
    }
    return error;
  }
};

}  // namespace

Range BestRange(const Statistics& seen, const std::optional<Activation>& next, bool symmetric) {
  // Clipping errs the same way on the values that matter most, and rounding errors average out.
  constexpr double kClippingWeight = 2;
  constexpr int kCandidates = 48;
  Bins bins{next.value_or(leaky_relu(1)), {}, {}, {}, {}};
  const double lowest = std::min(seen.Total().low, 0.0);
  const double highest = std::max(seen.Total().high, 0.0);
  for (const Bin& bin : seen.bins) {
    bins.centres.push_back(std::clamp(bin.Centre(), lowest, highest));
    bins.weights.push_back(bin.count);
  }
  bins.values = bins.slopes = bins.centres;
  EvaluateValues(bins.f, bins.centres, bins.values.data());
  EvaluateDerivatives(bins.f, bins.centres, bins.slopes.data());
  for (double& slope : bins.slopes) slope /= std::sqrt(kClippingWeight);

  const double largest = std::max(-lowest, highest);
  const Range whole = symmetric ? Range{-largest, largest} : Range{lowest, highest};
  Range best = whole;
  double least = bins.Error(best);
  for (const bool low_end : {true, false, true}) {  // One end at a time.
    const Range start = best;
    for (int k = 0; k < kCandidates; ++k) {
      const double share = std::exp2(-k / 8.0);
      const Range tried{low_end || symmetric ? whole.low * share : start.low,
                        !low_end || symmetric ? whole.high * share : start.high};
      if (const double error = bins.Error(tried); error < least) {
        least = error;
        best = tried;
      }
    }
  }
  return best;
}

Range ImageOf(const Activation& f, Range range) {
  constexpr int kPoints = 2000;
  constexpr double kBends = 8;  // Every activation is monotonic beyond this.
  std::vector<double> x{range.low, range.high};
  for (int k = 0; k <= kPoints; ++k)
    x.push_back(std::clamp(kBends * (2.0 * k / kPoints - 1), range.low, range.high));
  EvaluateValues(f, x, x.data());
  return {std::min(0.0, std::ranges::min(x)), std::max(0.0, std::ranges::max(x))};
}

}  // namespace selfgate::calibrate
