#include "fidelity/channels.h"

#include <algorithm>
#include <cmath>
#include <iomanip>

#include "api/errors.h"

namespace selfgate::fidelity {
namespace {

// With fewer values from the controls, a channel may look quiet by chance. It then takes its
// neighbours' noise.
constexpr int64_t kDrawsToStandAlone = 8;

template <class Items, class Measure>
double MedianOf(const Items& items, Measure measure) {
  std::vector<double> values;
  for (const auto& item : items) {
    if (const double value = measure(item); value > 0) values.push_back(value);
  }
  if (values.empty()) return 0;
  const auto middle = values.begin() + std::ssize(values) / 2;
  std::ranges::nth_element(values, middle);
  return *middle;
}

std::string Place(size_t axis, size_t index, size_t extent) {
  return extent == 1 ? "it" : Concat("index ", index, " of axis ", axis);
}

}  // namespace

void Tally::Merge(const Tally& other) {
  scale = std::max(scale, other.scale);
  error = std::max(error, other.error);
  noise = std::max(noise, other.noise);
  signal_power += other.signal_power;
  error_power += other.error_power;
  compared += other.compared;
  draws += other.draws;
}

void Channels::GeometricMean::Add(double value) {
  if (value == 0) return;
  logs += std::log(value);
  ++count;
}

double Channels::GeometricMean::Value() const { return count == 0 ? 0 : std::exp(logs / count); }

void Channels::Add(const Slices& batch, double tolerance, bool extreme) {
  axes_.resize(std::max(axes_.size(), batch.size()));
  for (size_t axis = 0; axis < batch.size(); ++axis) {
    axes_[axis].resize(std::max(axes_[axis].size(), batch[axis].size()));
    const double shared_noise =
        extreme ? MedianOf(batch[axis], [](const Tally& each) { return each.noise; }) : 0;
    for (size_t index = 0; index < batch[axis].size(); ++index) {
      const Tally& seen = batch[axis][index];
      Channel& channel = axes_[axis][index];
      if (extreme) {
        channel.total.compared += seen.compared;
      } else {
        channel.scale.Add(seen.scale);
        channel.noise.Add(seen.noise);
        channel.total.Merge(seen);
        channel.is_typical = true;
      }
      const double noise = std::max(seen.noise, seen.draws < kDrawsToStandAlone ? shared_noise : 0);
      const bool explained = seen.error <= tolerance * seen.scale + kNoiseMargin * noise;
      Excess& excess = extreme ? channel.extreme : channel.ordinary;
      if (!explained && seen.error > excess.error) excess = {seen.error, tolerance};
    }
  }
}

std::optional<std::string> Channels::Differing() const {
  const std::optional<std::string> ordinary = Differing(false);
  return ordinary ? ordinary : Differing(true);
}

std::optional<std::string> Channels::Differing(bool extreme) const {
  std::optional<std::string> worst;
  double worst_ratio = 1;
  for (size_t axis = 0; axis < axes_.size(); ++axis) {
    const std::vector<Channel>& channels = axes_[axis];
    const double shared_noise =
        MedianOf(channels, [](const Channel& each) { return each.noise.Value(); });
    for (size_t index = 0; index < channels.size(); ++index) {
      const Channel& channel = channels[index];
      const Excess& excess = extreme ? channel.extreme : channel.ordinary;
      // Twice, as this is the noise of a typical batch and the error is that of the worst.
      const double noise =
          2 * std::max(channel.noise.Value(),
                       channel.total.draws < kDrawsToStandAlone ? shared_noise : 0);
      const double allowed = excess.tolerance * channel.scale.Value() + kNoiseMargin * noise;
      if (!(excess.error / allowed > worst_ratio)) continue;
      worst_ratio = excess.error / allowed;
      worst = Concat(Place(axis, index, channels.size()), " is off by ", std::setprecision(3),
                     excess.error);
      *worst +=
          extreme ? " on input of another scale or size"
                  : Concat(", at a typical size of ", std::setprecision(3), channel.scale.Value());
    }
  }
  return worst;
}

std::optional<std::string> Channels::NeverCompared() const {
  for (size_t axis = 0; axis < axes_.size(); ++axis) {
    const std::vector<Channel>& channels = axes_[axis];
    for (size_t index = 0; index < channels.size(); ++index) {
      if (channels[index].is_typical && channels[index].total.compared == 0)
        return Place(axis, index, channels.size()) + " is NaN in both, on every input";
    }
  }
  return std::nullopt;
}

double Channels::WorstRelativeError() const {
  double worst = 0;
  for (const std::vector<Channel>& channels : axes_) {
    for (const Channel& channel : channels) {
      if (channel.total.signal_power > 0)
        worst = std::max(worst, channel.total.error_power / channel.total.signal_power);
    }
  }
  return std::sqrt(worst);
}

}  // namespace selfgate::fidelity
