// The storage formats, and the type that each is computed in.
#pragma once

#include <cstdint>
#include <type_traits>

#include "math/common.h"

namespace selfgate::math {

struct F16 {
  uint16_t bits;
};

struct Bf16 {
  uint16_t bits;
};

template <class Stored>
using Computed = std::conditional_t<sizeof(Stored) == 8, double, float>;

template <class Stored>
inline constexpr Precision kPrecisionOf = sizeof(Stored) == 8   ? Precision::kDouble
                                          : sizeof(Stored) == 4 ? Precision::kSingle
                                                                : Precision::kHalf;

}  // namespace selfgate::math
