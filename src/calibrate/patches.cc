#include "calibrate/patches.h"

#include <numeric>

#include "api/errors.h"

namespace selfgate::calibrate {
namespace {

constexpr int64_t kPadding = -1;

int64_t Product(const std::vector<int64_t>& extents) {
  return std::accumulate(extents.begin(), extents.end(), int64_t{1}, std::multiplies<>());
}

// Within channel 0.
int64_t OffsetOf(const Window& window, int64_t channels, int64_t position, int64_t tap) {
  int64_t offset = 0;
  int64_t stride = 1;
  for (size_t axis = window.input.size(); axis-- > 0;) {
    const int64_t index = position % window.output[axis] * window.strides[axis] +
                          tap % window.kernel[axis] * window.dilations[axis] - window.padding[axis];
    if (index < 0 || index >= window.input[axis]) return kPadding;
    offset += index * stride;
    stride *= window.input[axis];
    position /= window.output[axis];
    tap /= window.kernel[axis];
  }
  return offset + position * channels * stride;
}

}  // namespace

void GatherPatches(std::span<const float> x, int64_t channels, const Window& window,
                   std::span<const int64_t> positions, std::span<float> patches) {
  const int64_t plane = Product(window.input);
  const int64_t taps = Product(window.kernel);
  const int64_t count = std::ssize(positions);
  const int64_t limit = std::ssize(x) / (channels * plane) * Product(window.output);
  if (std::ssize(patches) != channels * taps * count ||
      std::ranges::any_of(positions, [&](int64_t p) { return p < 0 || p >= limit; })) {
    Fail(SELFGATE_BAD_SHAPE, "the positions or patches do not fit the convolution");
  }
  std::vector<int64_t> offsets;
  offsets.reserve(taps * count);
  for (int64_t tap = 0; tap < taps; ++tap) {
    for (const int64_t position : positions)
      offsets.push_back(OffsetOf(window, channels, position, tap));
  }
  auto out = patches.begin();
  for (int64_t c = 0; c < channels; ++c) {
    for (const int64_t offset : offsets) *out++ = offset == kPadding ? 0 : x[c * plane + offset];
  }
}

}  // namespace selfgate::calibrate
