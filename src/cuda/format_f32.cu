#include "cuda/format.h"

namespace selfgate::cuda {

const Launchers kF32 = MakeLaunchers<float>(math::Activations{});

}  // namespace selfgate::cuda
