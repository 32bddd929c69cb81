#include "fidelity/fidelity.h"

#include <algorithm>
#include <cmath>

#include "api/errors.h"

namespace selfgate::fidelity {
namespace {

// Positions further along an axis share these, which bounds the memory.
constexpr int64_t kMostChannels = 1 << 17;
// Both models hold such a logit to switch a class off. It is no signal.
constexpr double kMask = -1e4;

// Room for constants that were typed to six digits, which is ten times less than the GELUs differ.
double ToleranceOf(double epsilon, bool extreme) {
  const double tight = std::max(4 * epsilon, std::clamp(128 * epsilon, 1e-6, 2e-5));
  return extreme ? std::max(std::sqrt(epsilon), 16 * tight) : tight;
}

bool HasShapeOf(Tensor a, Tensor b) { return std::ranges::equal(a.shape, b.shape); }

double PowerOf(Tensor tensor) {
  double power = 0;
  for (const double value : tensor.values) power += std::isfinite(value) ? value * value : 0;
  return power;
}

double InDecibels(double relative_error) { return -20 * std::log10(relative_error); }

}  // namespace

double NudgeOf(double epsilon) { return std::max(2 * epsilon, 1e-8); }

void Fidelity::Spread::Add(const Tally& sample) {
  ++count;
  errors += sample.error_power * sample.error_power;
  signals += sample.signal_power * sample.signal_power;
  products += sample.error_power * sample.signal_power;
}

Tally Fidelity::Compare(size_t index, Tensor reference, Tensor candidate,
                        std::span<const Tensor> controls, bool extreme, bool large) {
  const double wanted = reference.values[index];
  const double got = candidate.values[index];
  const auto equals = [&](double x) {
    return x == wanted || (std::isnan(x) && std::isnan(wanted));
  };
  Tally tally;
  bool is_borderline = false;
  for (const Tensor& control : controls) {
    const double moved = control.values[index];
    unequal_controls_ += equals(moved) ? 0 : 1;
    is_borderline |= std::isfinite(moved) != std::isfinite(wanted);
    if (std::isfinite(moved - wanted))
      tally.noise = std::max(tally.noise, std::abs(moved - wanted));
    ++tally.draws;
  }
  unequal_ += equals(got) ? 0 : 1;
  if (std::isfinite(wanted) && std::isfinite(got)) {
    const bool is_mask = wanted == got && wanted <= kMask;
    tally.compared = 1;
    tally.scale = is_mask ? 0 : std::abs(wanted);
    tally.error = std::abs(got - wanted);
    tally.signal_power = tally.scale * tally.scale;
    tally.error_power = tally.error * tally.error;
    if (!extreme) {
      largest_value_ = std::max(largest_value_, std::abs(wanted));
      candidate_power_ += is_mask ? 0 : got * got;
      product_ += is_mask ? 0 : got * wanted;
    }
  } else if (equals(got)) {
    tally.compared = std::isnan(wanted) ? 0 : 1;
  } else if (!extreme || !(is_borderline || (large && !std::isfinite(wanted)))) {
    non_finite_ = Concat("it gives ", got, " in place of ", wanted);
    total_.error = total_.error_power = HUGE_VAL;
  }
  return tally;
}

void Fidelity::Add(Tensor reference, Tensor candidate, std::span<const Tensor> controls,
                   bool extreme, bool large) {
  std::vector<Tensor> alike;
  std::ranges::copy_if(controls, std::back_inserter(alike),
                       [&](Tensor control) { return HasShapeOf(control, reference); });
  if (!HasShapeOf(reference, candidate)) {
    // Ties are common on extreme input, and rounding then decides how many items are kept.
    if (!extreme || alike.size() == controls.size()) AddLost(reference, candidate);
    return;
  }
  if (reference.values.empty()) return;

  std::vector<int64_t> shape(reference.shape.begin(), reference.shape.end());
  if (shape.empty()) shape.push_back(1);
  Slices slices;
  for (const int64_t extent : shape) slices.emplace_back(std::min(extent, kMostChannels));
  Tally whole;
  for (int64_t row = 0; row < std::ssize(reference.values) / shape.back(); ++row) {
    Tally of_row;
    for (int64_t k = 0; k < shape.back(); ++k) {
      const Tally one =
          Compare(row * shape.back() + k, reference, candidate, alike, extreme, large);
      slices.back()[k % kMostChannels].Merge(one);
      of_row.Merge(one);
    }
    for (int64_t axis = std::ssize(shape) - 1, rest = row; axis-- > 0; rest /= shape[axis])
      slices[axis][rest % shape[axis] % kMostChannels].Merge(of_row);
    whole.Merge(of_row);
  }
  const double tolerance = ToleranceOf(epsilon_, extreme);
  channels_.Add(slices, tolerance, extreme);
  is_close_call_ &=
      whole.error <= tolerance * whole.scale + kNoiseMargin * kNoiseMargin * whole.noise;
  shows_signal_ |= whole.scale > 0 && (epsilon_ == 0 || whole.error == 0 ||
                                       whole.scale > 2 * kNoiseMargin * whole.noise);
  if (extreme) return;
  total_.Merge(whole);
  for (const Tally& sample : shape.size() > 1 ? slices[0] : std::vector{whole}) spread_.Add(sample);
  CountWinners(reference, candidate);
}

void Fidelity::AddLost(Tensor reference, Tensor candidate) {
  if (mismatch_.empty())
    mismatch_ = Concat("shapes ", Listed{reference.shape}, " and ", Listed{candidate.shape});
  Tally lost;
  lost.compared = 1;
  lost.signal_power = PowerOf(reference);
  lost.error_power = lost.signal_power + PowerOf(candidate);
  if (lost.error_power == 0) lost.error_power = HUGE_VAL;
  lost.error = HUGE_VAL;
  total_.Merge(lost);
  spread_.Add(lost);
  candidate_power_ += PowerOf(candidate);
  if (reference.shape.size() > 1 && reference.shape.back() > 1)
    rows_ += std::ssize(reference.values) / reference.shape.back();
}

void Fidelity::AddMismatch(std::string how) {
  if (mismatch_.empty()) mismatch_ = std::move(how);
  total_.error = total_.error_power = HUGE_VAL;
}

void Fidelity::CountWinners(Tensor reference, Tensor candidate) {
  const int64_t classes = reference.shape.size() > 1 ? reference.shape.back() : 0;
  for (size_t start = 0; classes > 1 && start < reference.values.size(); start += classes) {
    const auto winner = [&](Tensor all) {
      return std::ranges::max_element(all.values.subspan(start, classes)) - all.values.begin();
    };
    ++rows_;
    agreeing_rows_ += winner(reference) == winner(candidate) ? 1 : 0;
  }
}

Judgement Fidelity::Judge() const {
  if (!mismatch_.empty()) return {Verdict::kDifferent, mismatch_};
  if (!non_finite_.empty()) return {Verdict::kDifferent, non_finite_};
  // An index that flips on a near tie may land anywhere, so only the number of flips says anything.
  if (epsilon_ == 0 && unequal_ > kNoiseMargin * unequal_controls_)
    return {Verdict::kDifferent, Concat(unequal_, " of its values differ")};
  if (const auto channel = epsilon_ == 0 ? std::nullopt : channels_.Differing())
    return {Verdict::kDifferent, *channel};
  if (const auto channel = channels_.NeverCompared()) return {Verdict::kNotCompared, *channel};
  if (!shows_signal_)
    return {Verdict::kNotCompared, "it is empty, 0 or mere rounding in both, on every input"};
  return {};
}

double Fidelity::RelativeError() const {
  if (total_.compared == 0 && !channels_.NeverCompared() && total_.error_power == 0) return 0;
  if (total_.compared == 0) return HUGE_VAL;
  return total_.error_power == 0 ? 0 : std::sqrt(total_.error_power / total_.signal_power);
}

// Three standard errors of the gap between two such measures, as errors have heavy tails.
double Fidelity::ErrorBound() const {
  const double ratio = RelativeError() * RelativeError();
  if (ratio == 0 || !std::isfinite(ratio) || spread_.count < 2) return RelativeError();
  const double squares =
      spread_.errors - 2 * ratio * spread_.products + ratio * ratio * spread_.signals;
  const double variance = std::max(squares, 0.0) * spread_.count / (spread_.count - 1);
  return std::sqrt(ratio + 3 * std::sqrt(2 * variance) / total_.signal_power);
}

double Fidelity::SqnrDb() const { return InDecibels(RelativeError()); }

double Fidelity::WorstChannelSqnrDb() const {
  return InDecibels(std::max(RelativeError(), channels_.WorstRelativeError()));
}

double Fidelity::Cosine() const {
  if (RelativeError() == 0) return 1;
  if (!non_finite_.empty()) return NAN;
  return product_ / std::sqrt(total_.signal_power * candidate_power_);
}

double Fidelity::Top1Agreement() const {
  return static_cast<double>(agreeing_rows_) / static_cast<double>(rows_);
}

}  // namespace selfgate::fidelity
