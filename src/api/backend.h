// What a device has to do, once the arguments are checked and the arrays are not empty.
#pragma once

#include <cstdint>
#include <span>

#include "api/layout.h"

namespace selfgate {

struct Call {
  Activation f;
  int dtype;
  int device_index;
  const Layout& layout;
  const Context& context;
};

// Per-channel arguments and their gradients. A gradient may be null.
struct ChannelArguments {
  Channels channels;
  Named values[2];  // scale and shift, or β alone
  const selfgate_view* gradients[2];
};

// A per-channel form is the forward pass if the layout has one input, and else the backward pass.
struct Backend {
  void (*elementwise)(const Call& call, math::Form form);
  void (*affine)(const Call& call, const ChannelArguments& arguments);
  void (*swish)(const Call& call, const ChannelArguments& arguments);
  // 256 entries per channel, in host memory.
  void (*look_up)(const Call& call, Channels channels, std::span<const uint8_t> tables);
  void (*clear)(const selfgate_view& channel_values, const Context& context);
};

extern const Backend kCpuBackend;
extern const Backend* const kCudaBackend;  // Null in a build without it.

}  // namespace selfgate
