// Argument checks. Each throws an Error that names the argument and its value.
#pragma once

#include "api/arrays.h"

namespace selfgate {

// Parameters have to stay finite in the type that `x` is computed in.
void CheckActivation(const Activation* f, const selfgate_view& x);

// C zeroes the fields that an initializer leaves out. A zero β or leak still means something.
inline bool LacksParameters(const Activation& f) {
  return f.kind == SELFGATE_HARDSIGMOID && f.parameters[0] == 0 && f.parameters[1] == 0;
}
void CheckParametersAreSet(const Activation& f);

void CheckView(const Named& array);

// One float dtype, shape and device; writable outputs that overlap nothing in part.
void CheckFloatOperands(const Operands& operands);

// The same for int8 and uint8, which may be mixed.
void CheckByteOperands(const Operands& operands);

// Returns the axis counted from the front.
int CheckAxis(const Named& array, int axis);

// `count` is 1, or the number of channels that `x` has along `axis`.
void CheckChannelCount(const char* name, int64_t count, const Named& x, int axis);

// Floats on the same device as `x`: one, or one per channel along `axis`. Returns how many.
int64_t CheckChannelInput(const Named& values, const Named& x, int axis);

// Null, or `count` writable floats on the same device as the operands, and apart from them.
void CheckChannelOutput(const Named& values, int64_t count, const Operands& operands);

void CheckApart(const Named& output, const Named& other);

void CheckFinite(const char* name, std::span<const double> values, const selfgate_view& x);

}  // namespace selfgate
