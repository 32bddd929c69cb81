// Whether the kernels can serve a PyTorch call.
#pragma once

#include <nanobind/nanobind.h>

namespace selfgate::python {

namespace nb = nanobind;

void ConnectTorchState(nb::handle torch, nb::handle function_mode_watches, bool takes_cuda);

// Whether the kernels can read its memory. It throws if that was freed.
bool IsPlainTensor(nb::handle x);

// That, with no transform, mode or tracer at work. The caller rules out torch.compile.
bool RunsEagerly(nb::handle x);

}  // namespace selfgate::python
