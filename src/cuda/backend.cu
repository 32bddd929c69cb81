// Picks the kernel for a call, and queues it on the caller's stream.
#include "cuda/channel_values.h"
#include "cuda/launchers.h"

namespace selfgate::cuda {
namespace {

template <class Work>
void OnStream(int device, const Context& context, Work work) {
  Queue queue(device, context.stream);
  work(queue);
  queue.Finish();
}

template <class Launcher, class... More>
void Enqueue(const Call& call, Launcher launcher, const More&... more) {
  OnStream(call.device_index, call.context, [&](Queue& queue) { launcher(queue, call, more...); });
}

const Launchers& LaunchersOf(const Call& call) {
  const Launchers* by_dtype[] = {&kF32, &kF64, &kF16, &kBf16};
  return *by_dtype[call.dtype];
}

void Elementwise(const Call& call, math::Form form) {
  Enqueue(call, LaunchersOf(call).by_kind[call.f.kind].element[static_cast<int>(form)]);
}

void Affine(const Call& call, const ChannelArguments& arguments) {
  Enqueue(call, LaunchersOf(call).by_kind[call.f.kind].affine[call.layout.inputs() - 1], arguments);
}

void Swish(const Call& call, const ChannelArguments& arguments) {
  Enqueue(call, LaunchersOf(call).swish[call.layout.inputs() - 1], arguments);
}

void Table(const Call& call, Channels channels, std::span<const uint8_t> tables) {
  Enqueue(call, LookUp, channels, tables);
}

void Clear(const selfgate_view& values, const Context& context) {
  if (SizeOf(values) == 0) return;
  OnStream(values.device_index, context, [&](Queue& queue) { SumInto(queue, {}, 0, values); });
}

const Backend kBackend{Elementwise, Affine, Swish, Table, Clear};

}  // namespace
}  // namespace selfgate::cuda

const selfgate::Backend* const selfgate::kCudaBackend = &selfgate::cuda::kBackend;
