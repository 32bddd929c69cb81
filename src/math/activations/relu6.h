#pragma once

#include "math/common.h"

namespace selfgate::math {

template <class T>
struct Relu6 : Piecewise {
  static constexpr Description kDescription{"relu6", "clip(x, 0, 6)"};
  using Piecewise::Piecewise;

  template <class V>
  SELFGATE_INLINE V Value(Nothing, V x) const {
    return AtMost(AtLeast(x, 0), 6);
  }

  template <class V>
  SELFGATE_INLINE V Derivative(Nothing, V x) const {
    return IfThenElse(x <= 0, 0, IfThenElse(x >= 6, 0, KeepNaN(x, V(1))));
  }
};

}  // namespace selfgate::math
