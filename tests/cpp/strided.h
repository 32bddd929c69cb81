// Random strided arrays, for tests that compare them with contiguous ones.
#pragma once

#include <algorithm>
#include <numeric>

#include "support.h"

namespace selfgate::test {

using Shape = std::vector<int64_t>;

inline int64_t Count(const Shape& shape) {
  return std::accumulate(shape.begin(), shape.end(), int64_t{1}, std::multiplies<>());
}

// Row-major values, stored with the axes permuted, padded, spaced and reversed at random.
template <class T>
class Strided {
 public:
  Strided(const Array<T>& values, Shape shape, std::mt19937& random)
      : shape_(std::move(shape)), strides_(shape_.size()) {
    std::vector<size_t> order(shape_.size());
    std::iota(order.rbegin(), order.rend(), 0);
    if (random() % 2 == 0) std::shuffle(order.begin(), order.end(), random);
    int64_t size = random() % 4 == 0 ? 2 : 1;
    for (const size_t axis : order) {
      const bool reversed = random() % 8 == 0;
      strides_[axis] = reversed ? -size : size;
      if (reversed) origin_ += size * (shape_[axis] - 1);
      size *= shape_[axis] + (random() % 3 == 0 ? 3 : 0);
    }
    memory_.resize(size);
    for (size_t i = 0; i < values.size(); ++i) memory_[Offset(i)] = values[i];
  }

  View view() { return On({memory_.data() + origin_, std::span(shape_), std::span(strides_)}); }

  Array<T> Values() const {
    Array<T> values(Count(shape_));
    for (size_t i = 0; i < values.size(); ++i) values[i] = memory_[Offset(i)];
    return values;
  }

  bool GapsAreUntouched() const {
    Array<T> gaps = memory_;
    for (int64_t i = 0; i < Count(shape_); ++i) gaps[Offset(i)] = T{};
    return SameBits(gaps, Array<T>(gaps.size()));
  }

 private:
  int64_t Offset(size_t position) const {
    auto rest = static_cast<int64_t>(position);
    int64_t offset = origin_;
    for (size_t axis = shape_.size(); axis-- > 0; rest /= shape_[axis]) {
      offset += rest % shape_[axis] * strides_[axis];
    }
    return offset;
  }

  Shape shape_;
  Shape strides_;
  int64_t origin_ = 0;
  Array<T> memory_;
};

inline Shape RandomShape(std::mt19937& random, size_t least_rank = 0) {
  constexpr int64_t kExtents[] = {1, 2, 3, 7, 8, 16, 33, 64, 300, 1100};
  for (;;) {
    Shape shape(least_rank + random() % (6 - least_rank));
    for (int64_t& extent : shape) extent = kExtents[random() % std::size(kExtents)];
    if (Count(shape) < 40000) return shape;
  }
}

}  // namespace selfgate::test
