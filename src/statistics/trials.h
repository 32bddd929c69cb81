// A measure over a few seeds, and whether two such differ by more than chance.
#pragma once

#include <span>

namespace selfgate {

struct Trials {
  explicit Trials(std::span<const double> values);

  double count;
  double mean;
  double deviation;  // Of the sample. NaN for a single value.
};

// Welch's two-sided test: the chance of a gap this wide between equal means. NaN if it cannot say.
double ChanceOfGap(const Trials& a, const Trials& b);

}  // namespace selfgate
