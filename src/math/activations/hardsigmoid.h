#pragma once

#include "math/common.h"

namespace selfgate::math {

template <class T>
struct Hardsigmoid : Piecewise {
  static constexpr Description kDescription{"hardsigmoid",
                                            "clip(slope * x + offset, 0, 1)",
                                            "hsigmoid",
                                            {{"slope", 1.0 / 6}, {"offset", 0.5}}};
  T slope;
  T offset;
  T left_kink;
  T right_kink;
  T left_value;
  T right_value;

  SELFGATE_INLINE explicit Hardsigmoid(const double* parameters)
      : slope(parameters[0]), offset(parameters[1]) {
    const double rise = parameters[0];
    if (rise == 0) {  // Constant: every x is left or right of a single kink.
      left_kink = right_kink = 0;
      left_value = right_value = offset < 0 ? 0 : (offset > 1 ? 1 : offset);
      return;
    }
    left_value = rise > 0 ? 0 : 1;
    right_value = 1 - left_value;
    left_kink = static_cast<T>((left_value - parameters[1]) / rise);
    right_kink = static_cast<T>((right_value - parameters[1]) / rise);
  }

  template <class V>
  SELFGATE_INLINE V Value(Nothing, V x) const {
    const V ramp = AtMost(AtLeast(MulAdd(x, slope, offset), 0), 1);
    return IfThenElse(x <= left_kink, left_value, IfThenElse(x >= right_kink, right_value, ramp));
  }

  template <class V>
  SELFGATE_INLINE V Derivative(Nothing, V x) const {
    return IfThenElse(x <= left_kink, 0, IfThenElse(x >= right_kink, 0, KeepNaN(x, V(slope))));
  }
};

}  // namespace selfgate::math
