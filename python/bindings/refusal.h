// The core's refusals of bad input, as a ValueError that Python can tell from any other.
#pragma once

#include "api/errors.h"
#include "bindings.h"

namespace selfgate::python {

inline void TranslateRefusal(const std::exception_ptr& thrown, void* type) {
  try {
    std::rethrow_exception(thrown);
  } catch (const Error& error) {
    const selfgate_status status = error.status();
    if (status == SELFGATE_BAD_DTYPE || status == SELFGATE_OUT_OF_MEMORY ||
        status == SELFGATE_SYSTEM_ERROR) {
      throw;
    }
    PyErr_Format(static_cast<PyObject*>(type), "%s", error.what());
  }
}

inline void BindRefusal(nb::module_& module) {
  const std::string name = Concat(nb::str(module.attr("__name__")).c_str(), ".Refusal");
  // The translator keeps this reference for the life of the process.
  PyObject* type = PyErr_NewException(name.c_str(), PyExc_ValueError, nullptr);
  module.attr("Refusal") = nb::handle(type);
  nb::register_exception_translator(TranslateRefusal, type);
}

}  // namespace selfgate::python
