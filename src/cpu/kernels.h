// The loops of one instruction set, as tables of plain functions over contiguous memory.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string_view>
#include <vector>

#include "math/activations.h"
#include "math/forms.h"

namespace selfgate::cpu {

// No instruction set has a longer step.
inline constexpr size_t kStepBytes = 128;

// How a kernel treats memory.
struct Traffic {
  // It prefetches ahead of as many of these as it has inputs, plus one, in step with its operands.
  // They differ from the operands where those are copies that the caller makes tile by tile.
  const void* upcoming[4];
  // The outputs bypass the cache. They have to be aligned to 64 bytes.
  bool stream;
  bool descend = false;  // It may go from the last step to the first.
};

// Operands are the form's inputs, then its outputs. `count` is a multiple of the step.
using ElementKernel = void (*)(const double* parameters, void* const* operands, size_t count,
                               const Traffic& traffic);

// Loops for one storage format.
struct FormatKernels {
  size_t step;
  ElementKernel element[math::Activations::kCount][math::kFormCount];
  // Between a 16-bit format and f32, for any count.
  void (*widen)(const void* from, float* to, size_t count);
  void (*narrow)(const float* from, void* to, size_t count);
};

// z = (x - centre) scale + shift. Each points to one number for a whole run, or to one per element.
template <class T>
struct Line {
  const T* centre;
  const T* scale;
  const T* shift;
};

// The rows of a table of statistics. The first four take only finite values.
enum SummaryRow { kSum, kSquares, kLow, kHigh, kNaNs, kPlusInfinities, kMinusInfinities };
inline constexpr int kSummaryRows = 7;

// Loops for the per-channel forms, in the type that is computed in, for any count. Each comes as
// [0] with one coefficient and one sum for the run, and as [1] with one of each per element.
template <class T>
struct ChannelKernels {
  // out = line(x), plus `addend` unless that is null.
  void (*affine[2])(const Line<T>& line, const T* x, const T* addend, T* out, size_t count);
  // first += Σ (x - centre), second += Σ (x - centre)².
  void (*moments[2])(const Line<T>& line, const T* x, T* first, T* second, size_t count);
  // first += Σ dz, second += Σ dz (x - centre), dx = dz scale.
  void (*project[2])(const Line<T>& line, const T* x, const T* dz, T* dx, T* first, T* second,
                     size_t count);
  // out = line.scale
  void (*spread[2])(const Line<T>& line, T* out, size_t count);
  // Adds x to a table of statistics whose rows lie `pitch` apart.
  void (*summarise[2])(const T* x, size_t count, double* table, size_t pitch);
  ElementKernel beta_forward;
  ElementKernel beta_backward;
};

struct Kernels {
  const char* name;
  const Kernels* narrower;         // One with a shorter step that gives the same bits, or null.
  const FormatKernels* format[4];  // By selfgate_dtype.
  const ChannelKernels<float>* single;
  const ChannelKernels<double>* twice;
  void (*look_up)(const uint8_t* table, const uint8_t* in, uint8_t* out, size_t count);
  void (*finish_streaming)();
  // Copies less than a step to an aligned buffer of kStepBytes, and fills the step up with zeros.
  void (*pad)(const void* from, size_t bytes, void* buffer);
};

// The instruction sets that this CPU has, best first.
const std::vector<const Kernels*>& SupportedKernels();

// The best of them, unless another was selected.
const Kernels& ActiveKernels();

// Returns false if the CPU lacks it.
bool SelectKernels(std::string_view name);

}  // namespace selfgate::cpu
