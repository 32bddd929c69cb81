// Stands in for this folder in a build without CUDA.
#include "api/backend.h"

const selfgate::Backend* const selfgate::kCudaBackend = nullptr;
