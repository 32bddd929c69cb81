// The loop behind the plain and gated forms: widen, apply, narrow.
#pragma once

#include "cpu/kernels.h"
#include "cpu/storage.h"

namespace selfgate::cpu::SELFGATE_TARGET {

template <class Shape, template <class> class Activation, class Stored>
class ElementLoop {
 public:
  static void Run(const double* parameters, void* const* operands, size_t count,
                  const Traffic& traffic) {
    ElementLoop loop(parameters, operands, traffic);
    size_t i = Descends(traffic) ? count - V::kCount : 0;
    if constexpr (F::kSmooth) {
      for (size_t left = count / V::kCount, steps = 0; left != 0; left -= steps) {
        steps = kSteps > 1 && left < kSteps ? left : kSteps;
        if (!loop.TryCore(i, steps)) [[unlikely]]
          loop.Wide(i, steps);
        i += steps * loop.Stride();
      }
    } else {
      loop.Wide(i, count / V::kCount);
    }
  }

 private:
  using T = Computed<Stored>;
  using V = Lanes<T>;
  using F = Activation<T>;
  static constexpr math::Precision kPrecision = math::kPrecisionOf<Stored>;
  // With AVX-512 a store takes two cycles and a check takes one, so the passes share registers.
  static constexpr size_t kSteps = HWY_MAX_BYTES == 64 ? 1 : 512 / V::kCount;  // Of a tile.

  // A longer tile reads well ahead of its stores anyway, and gains from a constant stride.
  static SELFGATE_INLINE bool Descends(const Traffic& traffic) {
    return kSteps == 1 && traffic.descend;
  }
  SELFGATE_INLINE size_t Stride() const { return kSteps == 1 ? stride_ : V::kCount; }

  SELFGATE_INLINE ElementLoop(const double* parameters, void* const* operands,
                              const Traffic& traffic)
      : f_(parameters),
        stride_(Descends(traffic) ? -V::kCount : V::kCount),
        stream_(traffic.stream) {
    constexpr ptrdiff_t kAhead = 2560 / sizeof(Stored);
    HWY_UNROLL(4)
    for (int k = 0; k <= Shape::kInputs; ++k)
      upcoming_[k] =
          static_cast<const Stored*>(traffic.upcoming[k]) + (Descends(traffic) ? -kAhead : kAhead);
    HWY_UNROLL(5)
    for (int k = 0; k < Shape::kInputs + Shape::kOutputs; ++k) {
      operands_[k] = static_cast<Stored*>(operands[k]);
    }
  }

  // Two short passes keep more work in flight than one long dependency chain does. The first
  // writes nothing outside, so an in-place tile can still go to the wide formula.
  SELFGATE_INLINE bool TryCore(size_t begin, size_t steps) const {
    using Core = math::Mode<kPrecision, false>;
    using Power = typename F::template Power<Core, V>;
    typename V::Vector saved[kSteps][4];
    V in[Shape::kInputs];
    LargestMagnitude<T> exponents;
    for (size_t step = 0; step < steps; ++step) {
      Load(begin + step * Stride(), in);
      // Not const, which would make GCC keep it in memory.
      Power e = math::Prepare(Core{}, Shape::Bind(f_, in), in[0]);
      exponents.Add(e.z, step == 0 && kSteps == 1);
      saved[step][0] = e.odd.first;
      saved[step][1] = e.odd.second;
      saved[step][2] = e.scale.first;
      saved[step][3] = e.scale.second;
    }
    if (!exponents.Below(Power::kCore)) return false;
    for (size_t step = 0; step < steps; ++step) {
      const size_t i = begin + step * Stride();
      V out[Shape::kOutputs];
      Load(i, in);
      Prefetch(i);
      Power e({saved[step][0], saved[step][1]}, {saved[step][2], saved[step][3]});
      Shape::Finish(Shape::Bind(f_, in), e, in, out);
      Store(out, i);
    }
    return true;
  }

  SELFGATE_INLINE void Wide(size_t i, size_t steps) const {
    for (; steps != 0; --steps, i += Stride()) {
      V in[Shape::kInputs];
      V out[Shape::kOutputs];
      Load(i, in);
      math::Apply<Shape, kPrecision>(f_, in, out);
      Store(out, i);
    }
  }

  SELFGATE_INLINE void Load(size_t i, V* in) const {
    in[0] = Codec<Stored>::Load(operands_[0] + i);
    if constexpr (Shape::kInputs > 1) in[1] = Codec<Stored>::Load(operands_[1] + i);
    if constexpr (Shape::kInputs > 2) in[2] = Codec<Stored>::Load(operands_[2] + i);
  }

  // The first pass reads in bursts, which the hardware's own prefetching does not keep up with.
  SELFGATE_INLINE void Prefetch(size_t i) const {
    constexpr size_t kLine = 64 / sizeof(Stored);
    HWY_UNROLL(4)
    for (int k = 0; k <= Shape::kInputs; ++k) {
      __builtin_prefetch(upcoming_[k] + i);
      if constexpr (V::kCount > kLine) __builtin_prefetch(upcoming_[k] + i + kLine);
    }
  }

  SELFGATE_INLINE void Store(const V* out, size_t i) const {
    constexpr Ties kTies = F::kSmooth ? Ties::kEither : Ties::kToEven;
    Codec<Stored>::template Store<kTies>(out[0], operands_[Shape::kInputs] + i, stream_);
    if constexpr (Shape::kOutputs > 1) {
      Codec<Stored>::template Store<kTies>(out[1], operands_[Shape::kInputs + 1] + i, stream_);
    }
  }

  F f_;
  size_t stride_;  // It wraps around to descend.
  Stored* operands_[Shape::kInputs + Shape::kOutputs];
  const Stored* upcoming_[Shape::kInputs + 1];
  bool stream_;
};

// Runs `convert` on whole vectors, and on a padded copy of the rest.
template <class From, class To, class Convert>
SELFGATE_INLINE void ConvertAll(const From* from, To* to, size_t count, Convert convert) {
  constexpr size_t kStep = kVectorLanes<float>;
  size_t i = 0;
  for (; i + kStep <= count; i += kStep) convert(from + i, to + i);
  if (i == count) return;
  From padded[kStep] = {};
  To converted[kStep];
  __builtin_memcpy(padded, from + i, (count - i) * sizeof(From));
  convert(padded, converted);
  __builtin_memcpy(to + i, converted, (count - i) * sizeof(To));
}

template <class Stored>
void WidenAll(const void* from, float* to, size_t count) {
  ConvertAll(static_cast<const uint16_t*>(from), to, count, [](const uint16_t* in, float* out) {
    hn::StoreU(Codec<Stored>::Widen(hn::LoadU(kNarrow, in)), kFloats, out);
  });
}

template <class Stored>
void NarrowAll(const float* from, void* to, size_t count) {
  ConvertAll(from, static_cast<uint16_t*>(to), count, [](const float* in, uint16_t* out) {
    hn::StoreU(Codec<Stored>::Narrow(hn::LoadU(kFloats, in)), kNarrow, out);
  });
}

template <class Stored, template <class> class... Activation>
constexpr FormatKernels MakeFormatKernels(math::ActivationList<Activation...>) {
  FormatKernels kernels{Lanes<Computed<Stored>>::kCount,
                        {{ElementLoop<math::Forward, Activation, Stored>::Run,
                          ElementLoop<math::Backward, Activation, Stored>::Run,
                          ElementLoop<math::Gated, Activation, Stored>::Run,
                          ElementLoop<math::GatedBackward, Activation, Stored>::Run}...},
                        nullptr,
                        nullptr};
  if constexpr (sizeof(Stored) == 2) {
    kernels.widen = WidenAll<Stored>;
    kernels.narrow = NarrowAll<Stored>;
  }
  return kernels;
}

// One source file each, so that they compile side by side.
extern const FormatKernels kF32, kF64, kF16, kBf16;

}  // namespace selfgate::cpu::SELFGATE_TARGET
