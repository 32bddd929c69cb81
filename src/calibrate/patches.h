// What a convolution reads for some of its outputs, as a matrix for least squares.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

namespace selfgate::calibrate {

// One entry for each spatial axis.
struct Window {
  std::vector<int64_t> input, output, kernel, strides, dilations, padding;
};

// `x` is [batch, channels, input...], and `positions` count through [batch, output...].
// Fills `patches`, which is [channels, kernel..., positions].
void GatherPatches(std::span<const float> x, int64_t channels, const Window& window,
                   std::span<const int64_t> positions, std::span<float> patches);

}  // namespace selfgate::calibrate
