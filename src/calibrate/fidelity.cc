#include "calibrate/fidelity.h"

#include <algorithm>
#include <cmath>

namespace selfgate::calibrate {

void Fidelity::Add(std::span<const double> reference, std::span<const double> candidate,
                   int64_t classes) {
  for (size_t i = 0; i < reference.size(); ++i) {
    const double wanted = reference[i];
    const double got = candidate[i];
    if (!std::isfinite(wanted) || !std::isfinite(got)) {
      if (wanted != got && !(std::isnan(wanted) && std::isnan(got)))
        largest_error_ = noise_ = HUGE_VAL;
      continue;
    }
    largest_error_ = std::max(largest_error_, std::abs(got - wanted));
    largest_value_ = std::max(largest_value_, std::abs(wanted));
    signal_ += wanted * wanted;
    noise_ += (got - wanted) * (got - wanted);
    candidate_power_ += got * got;
  }
  for (size_t start = 0; classes > 1 && start < reference.size(); start += classes) {
    const auto winner = [&](std::span<const double> all) {
      return std::ranges::max_element(all.subspan(start, classes)) - all.begin();
    };
    ++rows_;
    agreeing_rows_ += winner(reference) == winner(candidate) ? 1 : 0;
  }
}

double Fidelity::RelativeError() const { return noise_ == 0 ? 0 : std::sqrt(noise_ / signal_); }

double Fidelity::SqnrDb() const { return -20 * std::log10(RelativeError()); }

double Fidelity::Cosine() const {
  if (noise_ == 0) return 1;
  return (signal_ + candidate_power_ - noise_) / (2 * std::sqrt(signal_ * candidate_power_));
}

double Fidelity::Top1Agreement() const {
  return static_cast<double>(agreeing_rows_) / static_cast<double>(rows_);
}

// Rounding errors grow through a deep model, to about the root of epsilon at worst. The floor is
// for an output that is all but zero, where a runtime's own approximations are what is left.
bool Fidelity::IsSame(double epsilon) const {
  const double coarse = epsilon == 0 ? 0 : std::max(epsilon, 1e-12);
  return largest_error_ <= std::sqrt(coarse) * largest_value_ + 8 * coarse;
}

}  // namespace selfgate::calibrate
