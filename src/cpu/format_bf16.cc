#include "cpu/element_loops.h"

namespace selfgate::cpu::SELFGATE_TARGET {

constinit const FormatKernels kBf16 = MakeFormatKernels<Bf16>(math::Activations{});

}  // namespace selfgate::cpu::SELFGATE_TARGET
