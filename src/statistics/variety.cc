#include "statistics/variety.h"

#include <algorithm>
#include <cmath>
#include <numbers>

#include "api/arrays.h"
#include "cpu/kernels.h"

namespace selfgate {
namespace {

float ValueAt(const selfgate_view& x, int64_t offset) {
  if (x.dtype == SELFGATE_F64)
    return static_cast<float>(static_cast<const double*>(x.data)[offset]);
  if (x.dtype == SELFGATE_F32) return static_cast<const float*>(x.data)[offset];
  float value = 0;
  cpu::ActiveKernels().format[x.dtype]->widen(
      static_cast<const char*>(x.data) + offset * ElementSize(x), &value, 1);
  return value;
}

// Steps of the golden ratio spread evenly, and fall in with no row or channel.
Variety::Sketch SketchOf(const selfgate_view& x, int64_t sample) {
  const int first_axis = x.rank > 1 ? 1 : 0;
  Variety::Sketch sketch{};
  for (size_t k = 0; k < sketch.size(); ++k) {
    double place = std::fmod(static_cast<double>(k) * std::numbers::phi, 1.0);
    int64_t offset = first_axis == 1 ? sample * StrideOf(x, 0) : 0;
    for (int axis = first_axis; axis < x.rank; ++axis) {
      double index = 0;
      place = std::modf(place * static_cast<double>(x.shape[axis]), &index);
      offset += static_cast<int64_t>(index) * StrideOf(x, axis);
    }
    sketch[k] = ValueAt(x, offset);
  }
  return sketch;
}

bool AreAlike(const Variety::Sketch& a, const Variety::Sketch& b) {
  constexpr double kLeastDistance = 0.1;  // As a share of the RMS.
  double gaps = 0;
  double squares = 0;
  for (size_t k = 0; k < a.size(); ++k) {
    if (!std::isfinite(a[k]) || !std::isfinite(b[k])) continue;
    gaps += std::pow(double{a[k]} - b[k], 2);
    squares += std::pow(double{a[k]}, 2);
  }
  return gaps <= kLeastDistance * kLeastDistance * squares;
}

void Admit(Variety& variety, const Variety::Sketch& sketch) {
  const auto is_alike = [&](const Variety::Sketch& known) { return AreAlike(known, sketch); };
  if (variety.count() < Variety::kPlenty && std::ranges::none_of(variety.sketches, is_alike))
    variety.sketches.push_back(sketch);
}

}  // namespace

void Variety::Add(const selfgate_view& x) {
  constexpr int64_t kMostTried = 256;  // Of one batch, to bound the cost where all are alike.
  const int64_t samples = SizeOf(x) == 0 ? 0 : (x.rank > 1 ? x.shape[0] : 1);
  const int64_t tried = std::min(samples, kMostTried);
  for (int64_t k = 0; k < tried && count() < kPlenty; ++k)
    Admit(*this, SketchOf(x, k * samples / tried));
}

void Variety::Merge(const Variety& other) {
  for (const Sketch& sketch : other.sketches) Admit(*this, sketch);
}

}  // namespace selfgate
