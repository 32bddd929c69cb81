#include "cpu/element_loops.h"

namespace selfgate::cpu::SELFGATE_TARGET {

constinit const FormatKernels kF32 = MakeFormatKernels<float>(math::Activations{});

}  // namespace selfgate::cpu::SELFGATE_TARGET
