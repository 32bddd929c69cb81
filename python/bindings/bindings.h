// The parts of selfgate._core.
#pragma once

#include <nanobind/nanobind.h>

#include <selfgate/selfgate.hpp>

namespace selfgate::python {

namespace nb = nanobind;

// A name or an Activation, with parameters as keywords.
Activation ToActivation(nb::handle name, const nb::kwargs& parameters);

// A signature for the stubs. Arrays come from any library, so the result is Any.
nb::sig Signature(const char* name, const std::string& arguments);

void BindActivation(nb::module_& module);
void BindArrayFunctions(nb::module_& module);
void BindTensorFunctions(nb::module_& module);
void BindGraph(nb::module_& module);
void BindCalibrate(nb::module_& module);
void BindFidelity(nb::module_& module);
void BindDoctor(nb::module_& module);

}  // namespace selfgate::python
