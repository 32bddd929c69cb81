#include "calibrate/histogram.h"

#include <algorithm>
#include <bit>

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

void Histogram::Add(std::span<const float> values) {
  for (const float value : values) {
    ++counts_[std::bit_cast<uint32_t>(value) >> kDroppedBits];
    lowest_ = std::min(lowest_, value);
    highest_ = std::max(highest_, value);
    finite_ &= std::isfinite(value);
  }
}

Range Histogram::BestRange(const std::optional<Activation>& next, bool symmetric) const {
  // Clipping errs the same way on the values that matter most, and rounding errors average out.
  constexpr double kClippingWeight = 2;
  constexpr int kCandidates = 48;
  Bins bins{next.value_or(leaky_relu(1)), {}, {}, {}, {}};
  for (uint32_t bin = 0; bin < counts_.size(); ++bin) {
    if (counts_[bin] == 0) continue;
    const auto centre = std::bit_cast<float>((2 * bin + 1) << (kDroppedBits - 1));
    bins.centres.push_back(std::clamp(centre, lowest_, highest_));
    bins.weights.push_back(static_cast<double>(counts_[bin]));
  }
  bins.values = bins.slopes = bins.centres;
  EvaluateValues(bins.f, bins.centres, bins.values.data());
  EvaluateDerivatives(bins.f, bins.centres, bins.slopes.data());
  for (double& slope : bins.slopes) slope /= std::sqrt(kClippingWeight);

  const double largest = std::max(-lowest_, highest_);
  const Range whole = symmetric ? Range{-largest, largest} : Range{lowest_, highest_};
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
