#include "cuda/runtime.h"

#include <cuda_runtime_api.h>

#include <climits>
#include <map>
#include <mutex>

#include "api/errors.h"

namespace selfgate::cuda {
namespace {

void Check(cudaError_t status, const char* action) {
  if (status == cudaSuccess) return;
  Fail(status == cudaErrorMemoryAllocation ? SELFGATE_OUT_OF_MEMORY : SELFGATE_SYSTEM_ERROR,
       "CUDA could not ", action, ": ", cudaGetErrorString(status));
}

// The default pool hands its memory back at every synchronisation, and getting it again is slow.
cudaMemPool_t PoolOf(int device) {
  static std::mutex mutex;
  static std::map<int, cudaMemPool_t> pools;
  const std::lock_guard lock(mutex);
  if (const auto found = pools.find(device); found != pools.end()) return found->second;

  cudaMemPoolProps properties{};
  properties.allocType = cudaMemAllocationTypePinned;
  properties.location.type = cudaMemLocationTypeDevice;
  properties.location.id = device;
  uint64_t kept_bytes = 64 << 20;
  cudaMemPool_t pool = nullptr;
  // The first call may come while a graph is being captured, which this takes no part in.
  cudaStreamCaptureMode mode = cudaStreamCaptureModeRelaxed;
  Check(cudaThreadExchangeStreamCaptureMode(&mode), "relax the capture mode");
  cudaError_t status = cudaMemPoolCreate(&pool, &properties);
  if (status == cudaSuccess) {
    status = cudaMemPoolSetAttribute(pool, cudaMemPoolAttrReleaseThreshold, &kept_bytes);
  }
  Check(cudaThreadExchangeStreamCaptureMode(&mode), "restore the capture mode");
  Check(status, "create a memory pool");
  return pools[device] = pool;
}

}  // namespace

Queue::Queue(int device, void* stream) : device_(device), stream_(stream) {
  Check(cudaGetDevice(&callers_device_), "find the current device");
  if (device != callers_device_) Check(cudaSetDevice(device), "select the arrays' device");
}

// There is work left here only while another error is on its way out.
Queue::~Queue() {
  for (void* memory : scratch_) cudaFreeAsync(memory, static_cast<cudaStream_t>(stream_));
  if (device_ != callers_device_) cudaSetDevice(callers_device_);
}

void* Queue::Scratch(size_t bytes) {
  scratch_.reserve(scratch_.size() + 1);
  void* memory = nullptr;
  Check(
      cudaMallocFromPoolAsync(&memory, bytes, PoolOf(device_), static_cast<cudaStream_t>(stream_)),
      "allocate scratch memory");
  return scratch_.emplace_back(memory);
}

void Queue::Launch(const void* entry, long blocks, const void* argument) {
  if (blocks > INT_MAX)
    Fail(SELFGATE_BAD_SHAPE, "the arrays need ", blocks, " blocks, too many for a grid");
  void* arguments[] = {const_cast<void*>(argument)};
  Check(cudaLaunchKernel(entry, dim3(static_cast<unsigned>(blocks)), dim3(kBlockThreads), arguments,
                         0, static_cast<cudaStream_t>(stream_)),
        "launch a kernel");
}

void Queue::Finish() {
  while (!scratch_.empty()) {
    void* memory = scratch_.back();
    scratch_.pop_back();
    Check(cudaFreeAsync(memory, static_cast<cudaStream_t>(stream_)), "free scratch memory");
  }
  if (device_ != callers_device_)
    Check(cudaSetDevice(callers_device_), "restore the current device");
  device_ = callers_device_;
}

}  // namespace selfgate::cuda
