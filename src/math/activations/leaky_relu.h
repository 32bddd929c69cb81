#pragma once

#include "math/common.h"

namespace selfgate::math {

template <class T>
struct LeakyRelu : Piecewise {
  static constexpr Description kDescription{
      "leaky_relu", "x if x > 0 else slope * x", "lrelu", {{"slope", 0.01}}};
  T slope;
  T floor;  // With slope 0, the limit at -inf is 0 and not 0 · inf.

  SELFGATE_INLINE explicit LeakyRelu(const double* parameters)
      : slope(parameters[0]), floor(slope == 0 ? -1 : -kInfinity) {}

  template <class V>
  SELFGATE_INLINE V Value(Nothing, V x) const {
    return IfThenElse(x > 0, x, AtLeast(x, floor) * slope);
  }

  template <class V>
  SELFGATE_INLINE V Derivative(Nothing, V x) const {
    return IfThenElse(x > 0, 1, KeepNaN(x, V(slope)));
  }
};

}  // namespace selfgate::math
