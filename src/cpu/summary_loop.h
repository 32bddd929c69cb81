// The loop behind a tensor's statistics. It adds in f64, where no f32 square overflows.
#pragma once

#include "cpu/kernels.h"
#include "cpu/lanes.h"

namespace selfgate::cpu::SELFGATE_TARGET {

// With kEach, every element has its own column of the table; otherwise the run shares one.
template <class T, bool kEach>
class SummaryLoop {
 public:
  static void Run(const T* x, size_t count, double* table, size_t pitch) {
    const SummaryLoop loop(x, table, pitch);
    size_t i = 0;
    while (i < count) {
      i = loop.WhileFinite(kFull, i, count);
      const size_t end = count - i < kLanes ? count : i + kLanes;
      while ((i = loop.WhileFinite(kOne, i, end)) < end) {
        const int row = x[i] > 0 ? kPlusInfinities : (x[i] < 0 ? kMinusInfinities : kNaNs);
        ++*loop.Cell(row, i++);
      }
    }
  }

 private:
  static constexpr Tag<double> kFull{};
  static constexpr hn::CappedTag<double, 1> kOne{};
  static constexpr size_t kLanes = kVectorLanes<double>;

  template <class D>
  struct Totals {
    hn::Vec<D> sum = hn::Zero(D()), squares = hn::Zero(D());
    hn::Vec<D> low = hn::Set(D(), math::kInfinity), high = hn::Set(D(), -math::kInfinity);

    SELFGATE_INLINE void Add(hn::Vec<D> v) {
      sum = hn::Add(sum, v);
      squares = hn::MulAdd(v, v, squares);
      low = hn::Min(low, v);
      high = hn::Max(high, v);
    }
  };

  SELFGATE_INLINE SummaryLoop(const T* x, double* table, size_t pitch)
      : x_(x), table_(table), pitch_(pitch) {}

  SELFGATE_INLINE double* Cell(int row, size_t i) const {
    return table_ + row * pitch_ + (kEach ? i : 0);
  }

  template <class D>
  SELFGATE_INLINE hn::Vec<D> Load(D d, size_t i) const {
    if constexpr (sizeof(T) == 8) {
      return hn::LoadU(d, x_ + i);
    } else {
      return hn::PromoteTo(d, hn::LoadU(hn::Rebind<T, D>(), x_ + i));
    }
  }

  // Takes whole vectors until one holds NaN or infinity, and returns where it stopped.
  template <class D>
  SELFGATE_INLINE size_t WhileFinite(D d, size_t i, size_t end) const {
    const size_t begin = i;
    Totals<D> totals;
    for (; i + hn::Lanes(d) <= end; i += hn::Lanes(d)) {
      const auto v = Load(d, i);
      if (!hn::AllTrue(d, hn::Lt(hn::Abs(v), hn::Set(d, math::kInfinity)))) break;
      totals.Add(v);
      if constexpr (kEach) {
        Keep(d, totals, i);
        totals = {};
      }
    }
    if (!kEach && i != begin) {
      const auto one = [](auto v) { return hn::Set(kOne, hn::GetLane(v)); };
      Keep(kOne,
           {one(hn::SumOfLanes(d, totals.sum)), one(hn::SumOfLanes(d, totals.squares)),
            one(hn::MinOfLanes(d, totals.low)), one(hn::MaxOfLanes(d, totals.high))},
           0);
    }
    return i;
  }

  template <class D>
  SELFGATE_INLINE void Keep(D d, const Totals<D>& totals, size_t i) const {
    const auto held = [&](int row) { return hn::LoadU(d, Cell(row, i)); };
    hn::StoreU(hn::Add(held(kSum), totals.sum), d, Cell(kSum, i));
    hn::StoreU(hn::Add(held(kSquares), totals.squares), d, Cell(kSquares, i));
    hn::StoreU(hn::Min(held(kLow), totals.low), d, Cell(kLow, i));
    hn::StoreU(hn::Max(held(kHigh), totals.high), d, Cell(kHigh, i));
  }

  const T* x_;
  double* table_;
  size_t pitch_;
};

}  // namespace selfgate::cpu::SELFGATE_TARGET
