#include "api/overlap.h"

#include <algorithm>
#include <cstdlib>
#include <functional>
#include <map>
#include <numeric>
#include <vector>

namespace selfgate {
namespace {

// The first and last byte.
struct Extent {
  uintptr_t first;
  uintptr_t last;
};

Extent ExtentOf(const selfgate_view& view) {
  const auto start = reinterpret_cast<uintptr_t>(view.data);
  Extent extent{start, start + ElementSize(view) - 1};
  for (int axis = 0; axis < view.rank; ++axis) {
    const int64_t reach = (view.shape[axis] - 1) * StrideOf(view, axis) * ElementSize(view);
    (reach < 0 ? extent.first : extent.last) += reach;
  }
  return extent;
}

// Searches for multiples of the strides, each within its count, that add up to a distance.
class StrideSum {
 public:
  StrideSum(const selfgate_view& a, const selfgate_view& b) {
    std::map<int64_t, int64_t, std::greater<>> counts{{1, ElementSize(a) + ElementSize(b) - 2}};
    for (const selfgate_view* view : {&a, &b}) {
      for (int axis = 0; axis < view->rank; ++axis) {
        const int64_t stride = std::abs(StrideOf(*view, axis)) * ElementSize(*view);
        if (stride != 0) counts[stride] += view->shape[axis] - 1;
      }
    }
    for (const auto& [stride, count] : counts) terms_.push_back({stride, count, 0, 0});
    for (size_t k = terms_.size() - 1; k-- > 0;) {
      const Term& next = terms_[k + 1];
      terms_[k].later_reach = next.later_reach + next.stride * next.count;
      terms_[k].later_gcd = next.stride == 1 ? 0 : std::gcd(next.later_gcd, next.stride);
    }
  }

  bool Reaches(int64_t distance, size_t k = 0) {
    const Term& term = terms_[k];
    if (term.stride == 1) return distance <= term.count;
    // All but the bytes within an element come in multiples of the common divisor.
    if (distance % std::gcd(term.stride, term.later_gcd) > terms_.back().count) return false;
    for (int64_t n = std::min(term.count, distance / term.stride);
         n >= 0 && distance - n * term.stride <= term.later_reach; --n) {
      if (--budget_ < 0 || Reaches(distance - n * term.stride, k + 1)) return true;
    }
    return false;
  }

 private:
  struct Term {
    int64_t stride;
    int64_t count;
    int64_t later_reach;
    int64_t later_gcd;
  };

  std::vector<Term> terms_;
  int budget_ = 1'000'000;
};

}  // namespace

bool AreSameArray(const selfgate_view& a, const selfgate_view& b) {
  if (a.data != b.data || ElementSize(a) != ElementSize(b)) return false;
  for (int axis = 0; axis < a.rank; ++axis) {
    if (StrideOf(a, axis) != StrideOf(b, axis)) return false;
  }
  return true;
}

bool Overlap(const selfgate_view& a, const selfgate_view& b) {
  const Extent in_a = ExtentOf(a);
  const Extent in_b = ExtentOf(b);
  if (in_a.last < in_b.first || in_b.last < in_a.first) return false;
  // A shared byte is some steps up from the start of one, and some down from the end of the other.
  const uintptr_t distance = std::min(in_b.last - in_a.first, in_a.last - in_b.first);
  return StrideSum(a, b).Reaches(static_cast<int64_t>(distance));
}

bool MayOverlapItself(const selfgate_view& view) {
  if (view.strides == nullptr) return false;
  for (int axis = 0; axis < view.rank; ++axis) {
    if (view.shape[axis] == 1) continue;
    const int64_t stride = std::abs(view.strides[axis]);
    int64_t inner_reach = 0;
    for (int other = 0; other < view.rank; ++other) {
      const int64_t step = std::abs(StrideOf(view, other));
      if (other != axis && step <= stride) inner_reach += step * (view.shape[other] - 1);
    }
    if (inner_reach >= stride) return true;
  }
  return false;
}

}  // namespace selfgate
