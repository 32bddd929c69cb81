#include "cuda/format.h"

namespace selfgate::cuda {

const Launchers kF16 = MakeLaunchers<math::F16>(math::Activations{});

}  // namespace selfgate::cuda
