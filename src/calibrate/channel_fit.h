// Fits c g(a x + b) + d to f(x) on each channel's own inputs.
#pragma once

#include <selfgate/selfgate.hpp>

#include <span>
#include <vector>

namespace selfgate::calibrate {

struct Freedom {
  bool shifts_input;
  bool scales_output;
  double shift_penalty;  // Adds this times d² to the mean squared error. Infinity fixes d at 0.
};

struct ChannelFit {
  std::vector<double> a, b, c, d;
  double plain_sqnr_db;  // Of g against f.
  double fitted_sqnr_db;
};

// `samples` holds one row of inputs for each channel.
ChannelFit FitChannels(const Activation& f, const Activation& g, std::span<const float> samples,
                       size_t channels, Freedom freedom);

}  // namespace selfgate::calibrate
