#pragma once

#include "math/common.h"

namespace selfgate::math {

template <class T>
struct Hardswish : Piecewise {
  static constexpr Description kDescription{"hardswish", "x * clip(x + 3, 0, 6) / 6",
                                            "hswish hard_silu"};
  using Piecewise::Piecewise;

  // x + 3 is exact near -3, where x/6 + 1/2 would cancel. Scaling the gate first avoids overflow.
  template <class V>
  SELFGATE_INLINE V Value(Nothing, V x) const {
    const V floored = AtLeast(x, -3);
    return floored * (AtMost(floored + 3, 6) * (1.0 / 6));
  }

  template <class V>
  SELFGATE_INLINE V Derivative(Nothing, V x) const {
    return IfThenElse(x <= -3, 0, IfThenElse(x >= 3, 1, (x + 1.5) * (1.0 / 3)));
  }
};

}  // namespace selfgate::math
