// The parts of the DLPack 1.x ABI that nanobind does not declare.
#pragma once

#include <nanobind/ndarray.h>

namespace selfgate::python::dlpack {

using Tensor = nanobind::dlpack::dltensor;

inline constexpr int kCpu = 1;
inline constexpr int kCuda = 2;
inline constexpr int kCudaHost = 3;
inline constexpr int kCudaManaged = 13;
inline constexpr uint64_t kReadOnly = 1;

struct Versioned {
  uint32_t major;
  uint32_t minor;
  void* owner;
  void (*deleter)(Versioned* self);
  uint64_t flags;
  Tensor tensor;
};

// The table behind a type's __dlpack_c_exchange_api__.
struct ExchangeApi {
  uint32_t major;
  uint32_t minor;
  void* previous;
  void* allocate;
  int (*lend)(void* object, Versioned** out);
  void* adopt;
  int (*borrow)(void* object, Tensor* out);
  int (*current_stream)(int32_t device_type, int32_t device_index, void** out);
};

}  // namespace selfgate::python::dlpack
