#include <cuda_runtime_api.h>
#include <selfgate/selfgate.h>

#include <cstdlib>
#include <stdexcept>

#include "device.h"

namespace selfgate::test {

// The shared tests read results straight after a call.
static const int kLaunchesBlock = setenv("CUDA_LAUNCH_BLOCKING", "1", 1);

int DeviceUnderTest() { return SELFGATE_CUDA; }

void* Allocate(size_t bytes) {
  void* memory = nullptr;
  const cudaError_t status = cudaMallocManaged(&memory, bytes, cudaMemAttachGlobal);
  if (status != cudaSuccess) throw std::runtime_error(cudaGetErrorString(status));
  return memory;
}

void Free(void* memory) { cudaFree(memory); }

}  // namespace selfgate::test
