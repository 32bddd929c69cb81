// The affine form and Swish with β in memory, forward and backward.
#pragma once

#include "api/backend.h"
#include "cuda/channel_plan.h"
#include "cuda/channel_values.h"

namespace selfgate::cuda {

// A step turns x, dy and an element's parameters into a form's inputs, and that form's outputs
// into the result and one term for each parameter's gradient.
template <bool kBackward>
struct AffineStep {
  using Shape = std::conditional_t<kBackward, math::Backward, math::Forward>;
  static constexpr int kParameters = 2;

  template <class V>
  static SELFGATE_DEVICE void Before(V x, V dy, const V* line, V* in) {
    in[0] = MulAdd(x, line[0], line[1]);
    if constexpr (kBackward) in[1] = dy;
  }

  template <class V>
  static SELFGATE_DEVICE void After(V x, const V* line, V* out, V* terms) {
    terms[0] = out[0] * x;
    terms[1] = out[0];
    out[0] = out[0] * line[0];
  }
};

template <bool kBackward>
struct BetaStep {
  using Shape = std::conditional_t<kBackward, math::BetaBackward, math::BetaForward>;
  static constexpr int kParameters = 1;

  template <class V>
  static SELFGATE_DEVICE void Before(V x, V dy, const V* beta, V* in) {
    in[0] = x;
    in[1] = beta[0];
    if constexpr (kBackward) in[2] = dy;
  }

  template <class V>
  static SELFGATE_DEVICE void After(V /*x*/, const V* /*beta*/, V* out, V* terms) {
    terms[0] = out[1];
  }
};

template <template <bool> class AnyStep, bool kBackward, template <class> class Activation,
          class Stored>
struct ChannelKernel {
  using Step = AnyStep<kBackward>;
  using Shape = typename Step::Shape;
  using T = math::Computed<Stored>;
  using V = Scalar<Stored>;
  using P = Packet<Stored>;
  static constexpr int kLength = P::kLength;
  static constexpr int kOperands = kBackward ? 3 : 2;
  static constexpr int kParameters = Step::kParameters;
  using PerElement = V[kLength][kParameters];

  ChannelPlan<kOperands> plan;
  Activation<T> f;
  ChannelValues parameters[kParameters] = {};
  T* partial_sums[kParameters] = {};  // By channel, then slot. Null if not wanted.

  static void Run(Queue& queue, const Call& call, const ChannelArguments& arguments) {
    ChannelKernel kernel{{call.layout, arguments.channels}, Activation<T>(call.f.parameters)};
    const int64_t count = kernel.plan.channels * kernel.plan.slots;
    for (int k = 0; k < kParameters; ++k) {
      kernel.parameters[k] = ChannelValues::Of(arguments.values[k].view);
      if (arguments.gradients[k] == nullptr) continue;
      kernel.partial_sums[k] = static_cast<T*>(queue.Scratch(count * sizeof(T)));
    }
    Launch(queue, kernel.plan.Blocks(), kernel);
    for (int k = 0; k < kParameters; ++k) {
      if (arguments.gradients[k] == nullptr) continue;
      const ChannelValues terms{reinterpret_cast<char*>(kernel.partial_sums[k]), sizeof(T),
                                dtype_of<T>};
      SumInto(queue, terms, count, *arguments.gradients[k]);
    }
  }

  SELFGATE_DEVICE void operator()(int64_t block, int thread) const {
    int64_t group;
    int64_t slot;
    if (!plan.Assign(block, thread, group, slot)) return;
    PerElement values;
    PerElement sums = {};
    SELFGATE_UNROLL
    for (int j = 0; j < kLength; ++j) {
      const int64_t channel = plan.template ChannelOf<kLength>(group, j);
      SELFGATE_UNROLL
      for (int k = 0; k < kParameters; ++k) {
        values[j][k] =
            j == 0 || plan.last ? V(parameters[k].template Read<T>(channel)) : values[0][k];
      }
    }
    SELFGATE_NO_UNROLL
    for (int64_t item = slot; item < plan.items; item += plan.slots) {
      Compute(plan.template Locate<kLength>(group, item), values, sums);
    }
    if constexpr (kBackward) Leave(sums, group, slot);
  }

  SELFGATE_DEVICE void Compute(const Place<kOperands>& place, const PerElement& values,
                               PerElement& sums) const {
    const int64_t* strides = plan.geometry.strides[0];
    P x;
    P dy;
    x.Load(place.address[0], strides[0], place.count);
    if constexpr (kBackward) dy.Load(place.address[1], strides[1], place.count);
    V in[kLength][Shape::kInputs];
    V out[kLength][Shape::kOutputs];
    SELFGATE_UNROLL
    for (int j = 0; j < kLength; ++j) Step::Before(x.Widen(j), dy.Widen(j), values[j], in[j]);
    ApplyToPacket<Shape>(f, in, out);
    if constexpr (kBackward) {
      // Padding has x = dy = 0, and so adds nothing.
      SELFGATE_UNROLL
      for (int j = 0; j < kLength; ++j) {
        V terms[kParameters];
        Step::After(x.Widen(j), values[j], out[j], terms);
        for (int k = 0; k < kParameters; ++k) sums[j][k] = sums[j][k] + terms[k];
      }
    }
    P::Narrow(out, 0).Store(place.address[kOperands - 1], strides[kOperands - 1], place.count);
  }

  SELFGATE_DEVICE void Leave(const PerElement& sums, int64_t group, int64_t slot) const {
    SELFGATE_UNROLL
    for (int k = 0; k < kParameters; ++k) {
      if (partial_sums[k] == nullptr) continue;
      T total = 0;
      SELFGATE_UNROLL
      for (int j = 0; j < kLength; ++j) {
        const int64_t channel = group * kLength + j;
        total += sums[j][k].value;
        if (plan.last && channel < plan.channels)
          partial_sums[k][channel * plan.slots + slot] = sums[j][k].value;
      }
      if (!plan.last) partial_sums[k][group * plan.slots + slot] = total;
    }
  }
};

}  // namespace selfgate::cuda
