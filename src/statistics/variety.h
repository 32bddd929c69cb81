// How many of a tensor's samples differ from each other. Copies and near copies count as one.
#pragma once

#include <selfgate/selfgate.hpp>

#include <array>
#include <vector>

namespace selfgate {

struct Variety {
  static constexpr int kPlenty = 32;  // Counting stops here.

  // A sample's values at places spread over it.
  using Sketch = std::array<float, 256>;

  // The samples lie along the first axis. Any float dtype and strides, on the CPU.
  void Add(const selfgate_view& x);
  void Merge(const Variety& other);

  int count() const { return static_cast<int>(sketches.size()); }

  std::vector<Sketch> sketches;
};

}  // namespace selfgate
