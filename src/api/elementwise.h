// The plain and gated forms on the CPU.
#pragma once

#include "api/backend.h"
#include "cpu/kernels.h"

namespace selfgate {

// A kernel with what it takes to run it on any number of contiguous elements.
struct ElementRun {
  cpu::ElementKernel kernel;
  const double* parameters;
  size_t step;
  int inputs;
  int operands;
  int element_size;
  decltype(cpu::Kernels::pad) pad;

  void operator()(void* const* pointers, size_t count, const cpu::Traffic& traffic) const {
    const size_t whole = count & ~(step - 1);
    if (whole != 0) kernel(parameters, pointers, whole, traffic);
    if (whole != count) RunTail(pointers, whole, count - whole);
  }

  void operator()(void* const* pointers, size_t count) const {
    (*this)(pointers, count, InputTraffic(pointers));
  }

  // Prefetches the inputs alone.
  cpu::Traffic InputTraffic(void* const* pointers) const {
    return {{pointers[0], pointers[inputs > 1 ? 1 : 0], pointers[inputs - 1], pointers[0]}, false};
  }

 private:
  void RunTail(void* const* pointers, size_t begin, size_t count) const;
};

// `f` has to outlive the result.
ElementRun RunOf(const cpu::Kernels& kernels, const Activation& f, math::Form form, int dtype);

// Runs a short call on plainly valid row-major arrays, where the full checks would take longer than
// the arithmetic. Returns false, having done nothing, for any other call.
bool TryShortCall(const Activation* f, math::Form form, const Operands& operands);

void CpuElementwise(const Call& call, math::Form form);

// f or its derivative on the calling thread, for tables and analysis. `y` may be `x`.
void EvaluateValues(const Activation& f, std::span<const double> x, double* y);
void EvaluateDerivatives(const Activation& f, std::span<const double> x, double* y);

}  // namespace selfgate
