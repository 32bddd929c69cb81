// Picks the instruction set at run time.
#include <atomic>
#include <stdexcept>

#include "cpu/kernels.h"

namespace selfgate::cpu {

#ifdef __x86_64__
namespace avx512 {
extern const Kernels kKernels;
}
namespace avx2 {
extern const Kernels kKernels;
}
namespace ssse3 {
extern const Kernels kKernels;
}

static std::vector<const Kernels*> Detect() {
  __builtin_cpu_init();
  std::vector<const Kernels*> found;
  // Every CPU with these also has F16C, which Clang cannot ask for.
  if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma") &&
      __builtin_cpu_supports("bmi2")) {
    if (__builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512vl") &&
        __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512bw")) {
      found.push_back(&avx512::kKernels);
    }
    found.push_back(&avx2::kKernels);
  }
  if (__builtin_cpu_supports("ssse3")) found.push_back(&ssse3::kKernels);
  return found;
}
#else
namespace neon {
extern const Kernels kKernels;
}

static std::vector<const Kernels*> Detect() { return {&neon::kKernels}; }
#endif

static std::atomic<const Kernels*> active{nullptr};

const std::vector<const Kernels*>& SupportedKernels() {
  static const std::vector<const Kernels*> supported = Detect();
  return supported;
}

const Kernels& ActiveKernels() {
  const Kernels* kernels = active.load(std::memory_order_relaxed);
  if (kernels != nullptr) return *kernels;
  if (SupportedKernels().empty()) throw std::runtime_error("this CPU lacks SSSE3");
  active.compare_exchange_strong(kernels, SupportedKernels().front());
  return *active.load();
}

bool SelectKernels(std::string_view name) {
  for (const Kernels* kernels : SupportedKernels()) {
    if (name == kernels->name) {
      active.store(kernels, std::memory_order_relaxed);
      return true;
    }
  }
  return false;
}

}  // namespace selfgate::cpu
