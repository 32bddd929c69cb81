// Gathers the loops of one instruction set. The build compiles this once for each.
#include <hwy/cache_control.h>

#include "cpu/channel_loops.h"
#include "cpu/padding.h"
#include "cpu/table_loop.h"

#define SELFGATE_SPELL(name) #name
#define SELFGATE_NAME_OF(target) SELFGATE_SPELL(target)

namespace selfgate::cpu::avx2 {
extern const Kernels kKernels;
}

namespace selfgate::cpu::SELFGATE_TARGET {

#ifdef __AVX512F__
constexpr const Kernels* kNarrower = &avx2::kKernels;
#else
constexpr const Kernels* kNarrower = nullptr;
#endif

static_assert(sizeof(Lanes<float>) <= kStepBytes);

extern constinit const Kernels kKernels{SELFGATE_NAME_OF(SELFGATE_TARGET), kNarrower,
                                        {&kF32, &kF64, &kF16, &kBf16},     &kChannelKernels<float>,
                                        &kChannelKernels<double>,          LookUp,
                                        [] { hwy::FlushStream(); },        Pad};

}  // namespace selfgate::cpu::SELFGATE_TARGET
