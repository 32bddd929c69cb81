// A tensor's error in each channel, at that channel's own scale.
//
// A tensor does not say which axis holds its channels, so every slice along every axis is one.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <vector>

namespace selfgate::fidelity {

// A difference of up to this many times the controls' own is taken for rounding.
inline constexpr double kNoiseMargin = 8;

// Some values of one batch.
struct Tally {
  double scale = 0;  // The reference's largest size.
  double error = 0;  // The candidate's largest distance from it.
  double noise = 0;  // The controls' largest distance from it.
  double signal_power = 0;
  double error_power = 0;
  int64_t compared = 0;
  int64_t draws = 0;  // How many values of controls there were.

  void Merge(const Tally& other);
};

// By axis and position.
using Slices = std::vector<std::vector<Tally>>;

class Channels {
 public:
  // An error counts if it is over `tolerance` times the channel's scale, both in this batch and in
  // a typical one. An extreme batch says nothing about what is typical.
  void Add(const Slices& batch, double tolerance, bool extreme);

  // Each describes the worst channel of its kind, if there is one.
  std::optional<std::string> Differing() const;
  std::optional<std::string> NeverCompared() const;

  double WorstRelativeError() const;

 private:
  // Of the values that are not 0. One outlier hardly moves it.
  struct GeometricMean {
    double logs = 0;
    int64_t count = 0;

    void Add(double value);
    double Value() const;
  };

  // The largest error that its own batch did not explain.
  struct Excess {
    double error = 0;
    double tolerance = 0;
  };

  struct Channel {
    GeometricMean scale, noise;
    Tally total;
    Excess ordinary, extreme;
    bool is_typical = false;  // An ordinary batch has had it.
  };

  std::optional<std::string> Differing(bool extreme) const;

  std::vector<std::vector<Channel>> axes_;
};

}  // namespace selfgate::fidelity
