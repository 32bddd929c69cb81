#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <deque>

#include "api/backend.h"
#include "api/errors.h"
#include "api/threads.h"
#include "bindings.h"

namespace selfgate::python {
namespace {

void Translate(const std::exception_ptr& thrown, void* refusal) {
  try {
    std::rethrow_exception(thrown);
  } catch (const Error& error) {
    auto* type = static_cast<PyObject*>(refusal);
    if (error.status() == SELFGATE_BAD_DTYPE) type = PyExc_TypeError;
    if (error.status() == SELFGATE_OUT_OF_MEMORY) type = PyExc_MemoryError;
    if (error.status() == SELFGATE_SYSTEM_ERROR) type = PyExc_RuntimeError;
    PyErr_Format(type, "%s", error.what());
  }
}

void BindSettings(nb::module_& module) {
  module.attr("version") = SELFGATE_VERSION;
  module.attr("has_cuda") = kCudaBackend != nullptr;
  module.def("get_num_threads", NumThreads, "The most threads that one call uses.");
  module.def("set_num_threads", SetNumThreads, nb::arg("count"), "Limits the threads of one call.");
  module.def("target", selfgate_target, "The instruction set in use.");
  module.def(
      "set_target", [](const std::string& name) { check(selfgate_set_target(name.c_str())); },
      nb::arg("name"), "Uses one of supported_targets() from now on, in the whole process.");
  module.def(
      "supported_targets",
      [] {
        std::vector<std::string> names;
        for (int k = 0; const char* name = selfgate_supported_target(k); ++k)
          names.emplace_back(name);
        return names;
      },
      "The instruction sets that this CPU has, best first.");
}

}  // namespace

nb::sig Signature(const char* name, const std::string& arguments) {
  static std::deque<std::string> kept;
  return nb::sig(
      kept.emplace_back(Concat("def ", name, '(', arguments, ") -> typing.Any")).c_str());
}

}  // namespace selfgate::python

NB_MODULE(_core, module) {
  using namespace selfgate::python;
  // Frameworks keep activations alive in their own caches until the process ends.
  nb::set_leak_warnings(false);
  nb::module_ adapters = module.def_submodule("adapters", "What the framework adapters call.");
  // A ValueError that the command can tell from a fault. The translator keeps the reference.
  PyObject* refusal =
      PyErr_NewException((nb::cast<std::string>(adapters.attr("__name__")) + ".Refusal").c_str(),
                         PyExc_ValueError, nullptr);
  adapters.attr("Refusal") = nb::handle(refusal);
  nb::register_exception_translator(Translate, refusal);
  BindSettings(module);
  BindActivation(module);
  BindArrayFunctions(module);
  BindTensorFunctions(adapters);
  BindGraph(adapters);
  BindDoctor(adapters);
  BindCalibrate(adapters);
  BindFidelity(adapters);
}
