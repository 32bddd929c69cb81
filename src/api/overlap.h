// Decides whether strided arrays share memory. The views are valid and not empty.
#pragma once

#include "api/arrays.h"

namespace selfgate {

// Whether element i of one is element i of the other, for every i. They have one shape.
bool AreSameArray(const selfgate_view& a, const selfgate_view& b);

// Exact, so that interleaved arrays such as the halves of a packed one count as apart, except that
// strides which would take too long to decide count as overlapping.
bool Overlap(const selfgate_view& a, const selfgate_view& b);

// False if each axis steps over all the axes with smaller strides, as after any slice or transpose.
bool MayOverlapItself(const selfgate_view& view);

}  // namespace selfgate
