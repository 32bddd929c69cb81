// The per-channel forms on the CPU.
#pragma once

#include <vector>

#include "api/backend.h"

namespace selfgate {

// z = (x - centre) scale + shift, for each channel.
struct ChannelLines {
  std::vector<double> centre;
  std::vector<double> scale;
  std::vector<double> shift;
};

struct ChannelSum {
  double first = 0;
  double second = 0;
};
using ChannelSums = std::vector<ChannelSum>;

// x -> y = f(z)
void AffineForward(const Call& call, Channels channels, const ChannelLines& lines);

// x, dy -> dx = dz scale, where dz = f'(z) dy. Returns Σ dz and Σ dz (x - centre).
ChannelSums AffineBackward(const Call& call, Channels channels, const ChannelLines& lines);

// x, addend -> z + addend
void AddAffine(const Call& call, Channels channels, const ChannelLines& lines);

// x -> Σ (x - centre) and Σ (x - centre)². Each centre has to be exact in the computed type.
ChannelSums Moments(const Call& call, Channels channels, const std::vector<double>& centre);

void CpuAffine(const Call& call, const ChannelArguments& arguments);
void CpuSwish(const Call& call, const ChannelArguments& arguments);

}  // namespace selfgate
