// Batch normalisation fused with an activation, on the CPU. These check their own arguments.
#pragma once

#include "api/arrays.h"

namespace selfgate {

// x -> y
void BatchNormForward(const Activation& f, const Operands& operands, const BatchNorm& norm,
                      const Context& context);

// x, dy -> dx
void BatchNormBackward(const Activation& f, const Operands& operands, const BatchNorm& norm,
                       const Named& dweight, const Named& dbias, const Context& context);

}  // namespace selfgate
