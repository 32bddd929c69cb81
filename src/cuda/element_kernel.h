// The plain and gated forms.
#pragma once

#include "api/backend.h"
#include "cuda/packet.h"

namespace selfgate::cuda {

template <class Shape, template <class> class Activation, class Stored>
struct ElementKernel {
  using P = Packet<Stored>;
  static constexpr int kInputs = Shape::kInputs;
  static constexpr int kOperands = kInputs + Shape::kOutputs;
  // A thread needs about 32 bytes in flight to cover the memory's latency.
  static constexpr int kPackets = kInputs == 1 ? 2 : 1;

  Geometry<kOperands> geometry;
  Activation<math::Computed<Stored>> f;

  static void Run(Queue& queue, const Call& call) {
    const ElementKernel kernel{Geometry<kOperands>(call.layout), decltype(f)(call.f.parameters)};
    Launch(queue, CeilDivide(kernel.geometry.packets, kBlockThreads * kPackets), kernel);
  }

  SELFGATE_DEVICE void operator()(int64_t block, int thread) const {
    Place<kOperands> places[kPackets] = {};
    P loaded[kPackets][kInputs];
    SELFGATE_UNROLL
    for (int p = 0; p < kPackets; ++p) {
      const int64_t packet = (block * kPackets + p) * kBlockThreads + thread;
      if (packet >= geometry.packets) continue;
      places[p] = geometry.template Locate<P::kLength>(packet);
      SELFGATE_UNROLL
      for (int k = 0; k < kInputs; ++k) {
        loaded[p][k].Load(places[p].address[k], geometry.strides[0][k], places[p].count);
      }
    }
    SELFGATE_UNROLL
    for (int p = 0; p < kPackets; ++p) {
      if (places[p].count != 0) Compute(loaded[p], places[p]);
    }
  }

  SELFGATE_DEVICE void Compute(const P* loaded, const Place<kOperands>& place) const {
    Scalar<Stored> in[P::kLength][kInputs];
    Scalar<Stored> out[P::kLength][Shape::kOutputs];
    SELFGATE_UNROLL
    for (int j = 0; j < P::kLength; ++j) {
      for (int k = 0; k < kInputs; ++k) in[j][k] = loaded[k].Widen(j);
    }
    ApplyToPacket<Shape>(f, in, out);
    SELFGATE_UNROLL
    for (int k = kInputs; k < kOperands; ++k) {
      P::Narrow(out, k - kInputs).Store(place.address[k], geometry.strides[0][k], place.count);
    }
  }
};

}  // namespace selfgate::cuda
