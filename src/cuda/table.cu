// The int8 form. A table is two cache lines, so it is read through the cache.
#include "cuda/channel_plan.h"
#include "cuda/launchers.h"
#include "cuda/packet.h"

namespace selfgate::cuda {
namespace {

// Tables travel as kernel parameters. A copy from the host would wait for the stream, and a
// captured graph would go on reading host memory that has been freed.
struct UploadKernel {
  static constexpr size_t kBytes = 15 * size_t{256};
  uint32_t* to;
  uint32_t words[kBytes / 4];

  SELFGATE_DEVICE void operator()(int64_t table, int thread) const {
    if (thread < 64) to[table * 64 + thread] = words[table * 64 + thread];
  }
};

struct LookUpKernel {
  using P = Packet<uint8_t>;
  ChannelPlan<2> plan;
  const uint8_t* tables;

  SELFGATE_DEVICE void operator()(int64_t block, int thread) const {
    int64_t group;
    int64_t slot;
    if (!plan.Assign(block, thread, group, slot)) return;
    const uint8_t* first = tables + plan.ChannelOf<P::kLength>(group, 0) * 256;
    const int pitch = plan.last ? 256 : 0;
    for (int64_t item = slot; item < plan.items; item += plan.slots) {
      const Place<2> place = plan.Locate<P::kLength>(group, item);
      P in;
      P out;
      in.Load(place.address[0], plan.geometry.strides[0][0], place.count);
      SELFGATE_UNROLL
      for (int j = 0; j < P::kLength; ++j) {
        if (j < place.count) out.Put(j, first[j * pitch + in.Get(j)]);
      }
      out.Store(place.address[1], plan.geometry.strides[0][1], place.count);
    }
  }
};

}  // namespace

void LookUp(Queue& queue, const Call& call, Channels channels, std::span<const uint8_t> tables) {
  auto* uploaded = static_cast<uint32_t*>(queue.Scratch(tables.size()));
  for (size_t done = 0; done < tables.size(); done += UploadKernel::kBytes) {
    const size_t bytes = std::min(UploadKernel::kBytes, tables.size() - done);
    UploadKernel upload{uploaded + done / 4, {}};
    std::memcpy(upload.words, &tables[done], bytes);
    Launch(queue, static_cast<int64_t>(bytes / 256), upload);
  }
  const LookUpKernel kernel{{call.layout, channels}, reinterpret_cast<uint8_t*>(uploaded)};
  Launch(queue, kernel.plan.Blocks(), kernel);
}

}  // namespace selfgate::cuda
