#pragma once

#include "math/common.h"

namespace selfgate::math {

template <class T>
struct Relu : Piecewise {
  static constexpr Description kDescription{"relu", "max(x, 0)"};
  using Piecewise::Piecewise;

  template <class V>
  SELFGATE_INLINE V Value(Nothing, V x) const {
    return AtLeast(x, 0);
  }

  template <class V>
  SELFGATE_INLINE V Derivative(Nothing, V x) const {
    return IfThenElse(x > 0, 1, AtLeast(x, 0));  // The second arm is 0 or NaN.
  }
};

}  // namespace selfgate::math
