#include "cuda/format.h"

namespace selfgate::cuda {

const Launchers kBf16 = MakeLaunchers<math::Bf16>(math::Activations{});

}  // namespace selfgate::cuda
