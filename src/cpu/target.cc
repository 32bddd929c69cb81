// Gathers the loops of one instruction set. The build compiles this once for each.
#include <hwy/cache_control.h>

#include "cpu/channel_loops.h"
#include "cpu/table_loop.h"

#define SELFGATE_SPELL(name) #name
#define SELFGATE_NAME_OF(target) SELFGATE_SPELL(target)

namespace selfgate::cpu::SELFGATE_TARGET {

static_assert(Lanes<float>::kCount <= kMaxStep);

extern constinit const Kernels kKernels{SELFGATE_NAME_OF(SELFGATE_TARGET),
                                        {&kF32, &kF64, &kF16, &kBf16},
                                        &kChannelKernels<float>,
                                        &kChannelKernels<double>,
                                        LookUp,
                                        [] { hwy::FlushStream(); }};

}  // namespace selfgate::cpu::SELFGATE_TARGET
