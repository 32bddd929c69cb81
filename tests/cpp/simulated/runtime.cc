// Stands in for src/cuda/runtime.cc.
#include "cuda/runtime.h"

#include <cstring>

namespace selfgate::cuda {

Queue::Queue(int device, void* stream) : device_(device), stream_(stream) {}

Queue::~Queue() { Finish(); }

// Filled with NaN, as a kernel may not count on fresh memory being clear.
void* Queue::Scratch(size_t bytes) {
  return scratch_.emplace_back(std::memset(::operator new(bytes), 0xFF, bytes));
}

void Queue::Finish() {
  for (void* memory : scratch_) ::operator delete(memory);
  scratch_.clear();
}

}  // namespace selfgate::cuda
