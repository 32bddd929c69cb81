// Facts about views, and the arrays that one call works on.
#pragma once

#include <selfgate/selfgate.hpp>

#include "math/forms.h"

namespace selfgate {

inline constexpr const char* kDtypeNames[] = {"float32",  "float64", "float16",
                                              "bfloat16", "int8",    "uint8"};
inline constexpr int kDtypeSizes[] = {4, 8, 2, 2, 1, 1};

inline bool IsFloat(const selfgate_view& view) { return view.dtype <= SELFGATE_BF16; }
inline int ElementSize(const selfgate_view& view) { return kDtypeSizes[view.dtype]; }

inline std::span<const int64_t> ShapeOf(const selfgate_view& view) {
  return {view.shape, static_cast<size_t>(view.rank)};
}

inline int64_t SizeOf(const selfgate_view& view) {
  uint64_t size = 1;  // Extents before a 0 may overflow.
  for (const int64_t extent : ShapeOf(view)) size *= extent;
  return static_cast<int64_t>(size);
}

// For a view that is not empty.
inline int64_t StrideOf(const selfgate_view& view, int axis) {
  if (view.shape[axis] == 1) return 0;
  if (view.strides != nullptr) return view.strides[axis];
  int64_t stride = 1;
  for (int later = axis + 1; later < view.rank; ++later) stride *= view.shape[later];
  return stride;
}

// A view with the name that error messages give it.
struct Named {
  const char* name;
  const selfgate_view* view;
};

// Arrays of one shape: the inputs, then the outputs.
struct Operands {
  int inputs;
  int count;
  Named all[math::kMaxOperands];

  const selfgate_view& operator[](int k) const { return *all[k].view; }
};

}  // namespace selfgate
