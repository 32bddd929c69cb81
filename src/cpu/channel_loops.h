// The steps that the per-channel forms put before and after an activation.
#pragma once

#include "cpu/element_loops.h"
#include "cpu/summary_loop.h"

namespace selfgate::cpu::SELFGATE_TARGET {

// With kEach, every element has its own coefficients and sums; otherwise the run shares them.
template <class T, bool kEach>
struct ChannelLoops {
  static void Affine(const Line<T>& line, const T* x, const T* addend, T* out, size_t count) {
    const Coefficient centre(line.centre), scale(line.scale), shift(line.shift);
    const auto at = [&](auto d, size_t i) {
      return hn::MulAdd(hn::Sub(hn::LoadU(d, x + i), centre(d, i)), scale(d, i), shift(d, i));
    };
    if (addend == nullptr) {
      ForEach(count, [&](auto d, size_t i) { hn::StoreU(at(d, i), d, out + i); });
    } else {
      ForEach(count, [&](auto d, size_t i) {
        __builtin_prefetch(x + i + kAhead);
        __builtin_prefetch(addend + i + kAhead);
        hn::StoreU(hn::Add(at(d, i), hn::LoadU(d, addend + i)), d, out + i);
      });
    }
  }

  static void Moments(const Line<T>& line, const T* x, T* first, T* second, size_t count) {
    const Coefficient centre(line.centre);
    Accumulate(first, second, count, [&](auto d, size_t i, auto& weight, auto& offset) {
      __builtin_prefetch(x + i + kAhead);
      weight = offset = hn::Sub(hn::LoadU(d, x + i), centre(d, i));
    });
  }

  static void Project(const Line<T>& line, const T* x, const T* dz, T* dx, T* first, T* second,
                      size_t count) {
    const Coefficient centre(line.centre), scale(line.scale);
    Accumulate(first, second, count, [&](auto d, size_t i, auto& weight, auto& offset) {
      weight = hn::LoadU(d, dz + i);
      offset = hn::Sub(hn::LoadU(d, x + i), centre(d, i));
      hn::StoreU(hn::Mul(weight, scale(d, i)), d, dx + i);
    });
  }

  static void Spread(const Line<T>& line, T* out, size_t count) {
    const Coefficient scale(line.scale);
    ForEach(count, [&](auto d, size_t i) { hn::StoreU(scale(d, i), d, out + i); });
  }

 private:
  static constexpr size_t kLanes = kVectorLanes<T>;
  static constexpr size_t kAhead = 4096 / sizeof(T);  // For passes with no activation to prefetch.
  static constexpr Tag<T> kFull{};
  static constexpr hn::CappedTag<T, 1> kOne{};

  struct Coefficient {
    const T* each;
    T shared;  // A copy, as a store might otherwise alias it.

    SELFGATE_INLINE explicit Coefficient(const T* values) : each(values), shared(*values) {}

    template <class D>
    SELFGATE_INLINE auto operator()(D d, size_t i) const {
      return kEach ? hn::LoadU(d, each + i) : hn::Set(d, shared);
    }
  };

  // One lane rounds as a full vector does, so the tail gives the same bits.
  template <class Step>
  static SELFGATE_INLINE void ForEach(size_t count, Step step) {
    size_t i = 0;
    HWY_UNROLL(2)
    for (; i + kLanes <= count; i += kLanes) step(kFull, i);
    for (; i < count; ++i) step(kOne, i);
  }

  // first += Σ weight, second += Σ weight · offset
  template <class Terms>
  static SELFGATE_INLINE void Accumulate(T* first, T* second, size_t count, Terms terms) {
    const auto add = [&](auto d, size_t i, auto& first_sum, auto& second_sum) {
      hn::Vec<decltype(d)> weight, offset;
      terms(d, i, weight, offset);
      first_sum = hn::Add(first_sum, weight);
      second_sum = hn::MulAdd(weight, offset, second_sum);
    };
    if constexpr (kEach) {
      ForEach(count, [&](auto d, size_t i) {
        auto first_sum = hn::LoadU(d, first + i);
        auto second_sum = hn::LoadU(d, second + i);
        add(d, i, first_sum, second_sum);
        hn::StoreU(first_sum, d, first + i);
        hn::StoreU(second_sum, d, second + i);
      });
    } else {
      Lanes<T> firsts = 0, seconds = 0;
      size_t i = 0;
      for (; i + 2 * kLanes <= count; i += 2 * kLanes) {
        add(kFull, i, firsts.first, seconds.first);
        add(kFull, i + kLanes, firsts.second, seconds.second);
      }
      for (; i + kLanes <= count; i += kLanes) add(kFull, i, firsts.first, seconds.first);
      auto first_rest = hn::Zero(kOne), second_rest = hn::Zero(kOne);
      for (; i < count; ++i) add(kOne, i, first_rest, second_rest);
      *first += Sum(firsts) + hn::GetLane(first_rest);
      *second += Sum(seconds) + hn::GetLane(second_rest);
    }
  }

  static SELFGATE_INLINE T Sum(const Lanes<T>& v) {
    return hn::GetLane(hn::SumOfLanes(kFull, hn::Add(v.first, v.second)));
  }
};

template <class T, class Shared = ChannelLoops<T, false>, class Each = ChannelLoops<T, true>>
inline constexpr ChannelKernels<T> kChannelKernels{
    {Shared::Affine, Each::Affine},
    {Shared::Moments, Each::Moments},
    {Shared::Project, Each::Project},
    {Shared::Spread, Each::Spread},
    {SummaryLoop<T, false>::Run, SummaryLoop<T, true>::Run},
    ElementLoop<math::BetaForward, math::Swish, T>::Run,
    ElementLoop<math::BetaBackward, math::Swish, T>::Run};

}  // namespace selfgate::cpu::SELFGATE_TARGET
