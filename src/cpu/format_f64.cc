#include "cpu/element_loops.h"

namespace selfgate::cpu::SELFGATE_TARGET {

constinit const FormatKernels kF64 = MakeFormatKernels<double>(math::Activations{});

}  // namespace selfgate::cpu::SELFGATE_TARGET
