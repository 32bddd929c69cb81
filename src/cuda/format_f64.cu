#include "cuda/format.h"

namespace selfgate::cuda {

const Launchers kF64 = MakeLaunchers<double>(math::Activations{});

}  // namespace selfgate::cuda
