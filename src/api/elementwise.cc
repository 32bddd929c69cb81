#include "api/elementwise.h"

#include <cmath>
#include <cstring>
#include <vector>

#include "api/checks.h"
#include "api/threads.h"
#include "api/tiles.h"

namespace selfgate {
namespace {

constexpr int64_t kBlock = 1 << 14;
constexpr int64_t kShortCall = 8192;
constexpr uintptr_t kCacheLine = 64;
// Past a typical last-level cache, an output would be evicted before anyone reads it.
constexpr int64_t kStreamingBytes = int64_t{48} << 20;

// An in-place output is in the cache already, and two outputs have to reach alignment together.
bool ShouldStream(const Layout& layout) {
  const Walk& output = layout[layout.inputs()];
  if (!layout.IsContiguous() || layout.size() * output.element_size < kStreamingBytes) return false;
  for (int k = 0; k < layout.inputs(); ++k) {
    if (layout[k].data == output.data) return false;
  }
  const auto phase = [](const Walk& walk) {
    return reinterpret_cast<uintptr_t>(walk.data) % kCacheLine;
  };
  return phase(layout[layout.count() - 1]) == phase(output);
}

// A load waits for an earlier store whose address has the same low bits. Arrays of 2^n bytes that
// were allocated one after another lie just so, and took twice as long. Descending, the loads move
// away from the stores.
bool ShouldDescend(const ElementRun& run, void* const* pointers) {
  constexpr int kPage = 4096;
  constexpr int kNear = 512;
  int votes = 0;
  for (int out = run.inputs; out < run.operands; ++out) {
    for (int in = 0; in < run.inputs; ++in) {
      const uintptr_t lead =
          (reinterpret_cast<uintptr_t>(pointers[out]) - reinterpret_cast<uintptr_t>(pointers[in])) %
          kPage;
      votes += (lead > 0 && lead < kNear) - (lead > kPage - kNear);
    }
  }
  return votes > 0;
}

void RunContiguous(const ElementRun& run, const Layout& layout, int64_t begin, int64_t end,
                   bool stream) {
  void* pointers[math::kMaxOperands];
  for (int k = 0; k < layout.count(); ++k) pointers[k] = layout[k].data + begin * run.element_size;
  cpu::Traffic traffic = run.InputTraffic(pointers);
  traffic.stream = stream;
  traffic.descend = !stream && ShouldDescend(run, pointers);
  if (!stream) traffic.upcoming[run.inputs] = pointers[run.inputs];
  run(pointers, end - begin, traffic);
}

// Stores that straddle cache lines are slower, and cannot stream.
void RunAligned(const ElementRun& run, const Layout& layout, int64_t begin, int64_t end,
                bool stream) {
  const auto address = reinterpret_cast<uintptr_t>(layout[layout.inputs()].Address(begin));
  const auto head = static_cast<int64_t>(-address % kCacheLine / run.element_size);
  const int64_t aligned = std::min(begin + head, end);
  RunContiguous(run, layout, begin, aligned, false);
  RunContiguous(run, layout, aligned, end, stream);
}

// The number of elements if the view is short, row-major, on the CPU and like `first`; else 0.
int64_t ShortSize(const selfgate_view* view, const selfgate_view& first) {
  if (view == nullptr || view->dtype != first.dtype || view->device != SELFGATE_CPU ||
      view->rank != first.rank || view->shape == nullptr || view->data == nullptr ||
      (reinterpret_cast<uintptr_t>(view->data) & (ElementSize(first) - 1)) != 0) {
    return 0;
  }
  int64_t size = 1;
  for (int axis = view->rank - 1; axis >= 0; --axis) {
    const int64_t extent = view->shape[axis];
    if (extent != first.shape[axis] || extent < 1 || extent > kShortCall) return 0;
    if (view->strides != nullptr && view->strides[axis] != size) return 0;
    size *= extent;
    if (size > kShortCall) return 0;
  }
  return size;
}

}  // namespace

bool TryShortCall(const Activation* f, math::Form form, const Operands& operands) {
  const selfgate_view* first = operands.all[0].view;
  if (f == nullptr || first == nullptr || f->kind < 0 || f->kind >= math::Activations::kCount ||
      !(std::abs(f->parameters[0]) + std::abs(f->parameters[1]) < 1e30) || first->dtype < 0 ||
      !IsFloat(*first) || first->rank < 0 || first->rank > SELFGATE_MAX_RANK ||
      LacksParameters(*f)) {
    return false;
  }
  void* pointers[math::kMaxOperands];
  int64_t size = 0;
  for (int k = 0; k < operands.count; ++k) {
    size = ShortSize(operands.all[k].view, *first);
    if (size == 0) return false;
    pointers[k] = operands[k].data;
    if (k < operands.inputs) continue;
    if (operands[k].read_only != 0) return false;
    for (int earlier = 0; earlier < k; ++earlier) {
      const int64_t gap = std::abs(reinterpret_cast<intptr_t>(pointers[k]) -
                                   reinterpret_cast<intptr_t>(pointers[earlier]));
      if (gap < size * ElementSize(*first) && (gap != 0 || earlier >= operands.inputs))
        return false;
    }
  }
  const cpu::Kernels* kernels = &cpu::ActiveKernels();
  if (kernels->narrower != nullptr &&
      size < static_cast<int64_t>(kernels->format[first->dtype]->step))
    kernels = kernels->narrower;
  RunOf(*kernels, *f, form, first->dtype)(pointers, size);
  return true;
}

void ElementRun::RunTail(void* const* pointers, size_t begin, size_t count) const {
  void* last[math::kMaxOperands];
  bool can_repeat = begin != 0;
  for (int k = 0; k < operands && can_repeat; ++k) {
    last[k] = static_cast<char*>(pointers[k]) + (begin + count - step) * element_size;
    can_repeat =
        k < inputs || std::find(pointers, pointers + inputs, pointers[k]) == pointers + inputs;
  }
  // Unless it is in place, the last step can overlap the one before it.
  if (can_repeat) return kernel(parameters, last, step, InputTraffic(last));
  alignas(64) char padded[math::kMaxOperands][cpu::kStepBytes];
  void* buffers[math::kMaxOperands];
  for (int k = 0; k < operands; ++k) buffers[k] = padded[k];
  const auto at = [&](int k) { return static_cast<char*>(pointers[k]) + begin * element_size; };
  for (int k = 0; k < inputs; ++k) pad(at(k), count * element_size, padded[k]);
  kernel(parameters, buffers, step, InputTraffic(buffers));
  for (int k = inputs; k < operands; ++k) std::memcpy(at(k), padded[k], count * element_size);
}

ElementRun RunOf(const cpu::Kernels& kernels, const Activation& f, math::Form form, int dtype) {
  constexpr int kInputs[] = {1, 2, 2, 3};
  constexpr int kOperands[] = {2, 3, 3, 5};
  const auto index = static_cast<int>(form);
  const cpu::FormatKernels& format = *kernels.format[dtype];
  return {format.element[f.kind][index],
          f.parameters,
          format.step,
          kInputs[index],
          kOperands[index],
          kDtypeSizes[dtype],
          kernels.pad};
}

void CpuElementwise(const Call& call, math::Form form) {
  const Layout& layout = call.layout;
  const cpu::Kernels& kernels = cpu::ActiveKernels();
  const ElementRun run = RunOf(kernels, call.f, form, call.dtype);
  const bool stream = ShouldStream(layout);
  ParallelFor(call.context, layout.size(), kBlock, [&](int64_t begin, int64_t end) {
    if (layout.IsContiguous()) {
      RunAligned(run, layout, begin, end, stream);
      if (stream) kernels.finish_streaming();
    } else {
      ForEachTile(layout, begin, end, end - begin,
                  [&](void* const* pointers, int64_t, int64_t count) { run(pointers, count); });
    }
  });
}

void EvaluateValues(const Activation& f, std::span<const double> x, double* y) {
  void* const pointers[] = {const_cast<double*>(x.data()), y};
  RunOf(cpu::ActiveKernels(), f, math::Form::kForward, SELFGATE_F64)(pointers, x.size());
}

void EvaluateDerivatives(const Activation& f, std::span<const double> x, double* y) {
  std::vector<double> ones(x.size(), 1);
  void* const pointers[] = {const_cast<double*>(x.data()), ones.data(), y};
  RunOf(cpu::ActiveKernels(), f, math::Form::kBackward, SELFGATE_F64)(pointers, x.size());
}

}  // namespace selfgate
