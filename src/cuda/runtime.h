// The host's dealings with CUDA. Every status is checked, and nothing waits for the device.
#pragma once

#include <cstddef>
#include <vector>

namespace selfgate::cuda {

inline constexpr int kBlockThreads = 256;

// A stream, with its device made current for as long as this lives.
class Queue {
 public:
  Queue(int device, void* stream);
  ~Queue();
  Queue(const Queue&) = delete;
  Queue& operator=(const Queue&) = delete;

  // Memory that lasts until the work queued before Finish is done.
  void* Scratch(size_t bytes);

  // Runs a __global__ function of one parameter.
  void Launch(const void* entry, long blocks, const void* argument);

  // Gives the scratch memory back, and reports a failure to.
  void Finish();

 private:
  int device_;
  int callers_device_ = 0;
  void* stream_;
  std::vector<void*> scratch_;
};

}  // namespace selfgate::cuda
