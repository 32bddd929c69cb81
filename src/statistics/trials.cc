#include "statistics/trials.h"

#include <cmath>
#include <numbers>
#include <numeric>

namespace selfgate {

Trials::Trials(std::span<const double> values)
    : count(values.size()), mean(std::reduce(values.begin(), values.end()) / count) {
  double squares = 0;
  for (const double value : values) squares += (value - mean) * (value - mean);
  deviation = std::sqrt(squares / (count - 1));
}

double ChanceOfGap(const Trials& a, const Trials& b) {
  const double u = a.deviation * a.deviation / a.count;
  const double v = b.deviation * b.deviation / b.count;
  if (u + v == 0) return a.mean == b.mean ? 1 : 0;
  const double freedom = (u + v) * (u + v) / (u * u / (a.count - 1) + v * v / (b.count - 1));
  // With t = √ν tan θ, Student's density is proportional to cos^(ν - 1) θ.
  const auto area = [&](double from) {
    constexpr int kPoints = 2000;
    const double step = (std::numbers::pi / 2 - from) / kPoints;
    double sum = 0;
    for (int k = 0; k < kPoints; ++k)
      sum += std::pow(std::cos(from + (k + 0.5) * step), freedom - 1);
    return sum * step;
  };
  return area(std::atan(std::abs(a.mean - b.mean) / std::sqrt((u + v) * freedom))) / area(0);
}

}  // namespace selfgate
