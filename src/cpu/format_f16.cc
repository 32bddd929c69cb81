#include "cpu/element_loops.h"

namespace selfgate::cpu::SELFGATE_TARGET {

constinit const FormatKernels kF16 = MakeFormatKernels<F16>(math::Activations{});

}  // namespace selfgate::cpu::SELFGATE_TARGET
