// Activations on int8 and uint8, by table.
#pragma once

#include <vector>

#include "api/backend.h"

namespace selfgate {

// Checks the parameters, and returns 256 entries for each channel, or for all of them at once.
std::vector<uint8_t> MakeTables(const Activation& f, const Operands& operands,
                                const selfgate_quantization* in, const selfgate_quantization* out,
                                int axis);

void CpuLookUp(const Call& call, Channels channels, std::span<const uint8_t> tables);

}  // namespace selfgate
