// Splits work over the caller's threads or selfgate's own.
#pragma once

#include <selfgate/selfgate.hpp>

#include <algorithm>

#include "api/float_mode.h"

namespace selfgate {

inline constexpr int kMostThreads = 1024;

int NumThreads();
void SetNumThreads(int count);

// Runs blocks [0, count), which together hold `elements`, on as many threads as that is worth.
void RunBlocks(const Context& context, int64_t count, int64_t elements, selfgate_task task,
               void* task_data);

// Calls body(begin, end) on ranges that cover [0, size) and start at multiples of `block`.
// `body` must not throw.
template <class Body>
void ParallelFor(const Context& context, int64_t size, int64_t block, Body body) {
  if (size <= block) return body(int64_t{0}, size);
  auto run = [&](int64_t first, int64_t last) {
    const DefaultFloatMode mode;
    body(first * block, std::min(last * block, size));
  };
  RunBlocks(
      context, (size + block - 1) / block, size,
      [](int64_t first, int64_t last, void* data) {
        (*static_cast<decltype(run)*>(data))(first, last);
      },
      &run);
}

}  // namespace selfgate
