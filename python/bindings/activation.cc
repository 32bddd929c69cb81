// selfgate.Activation: a function of the family, with its parameters.
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include "api/checks.h"
#include "api/errors.h"
#include "api/names.h"
#include "bindings.h"
#include "calibrate/gain.h"

namespace selfgate::python {
namespace {

nb::typed<nb::dict, nb::str, double> ParametersOf(const Activation& f) {
  nb::dict parameters;
  const auto& described = DescriptionOf(f).parameters;
  for (int k = 0; k < math::kMaxParameters && described[k].name != nullptr; ++k) {
    parameters[described[k].name] = f.parameters[k];
  }
  return parameters;
}

using State = nb::typed<nb::tuple, nb::str, double, double>;

State StateOf(const Activation& f) {
  return nb::make_tuple(DescriptionOf(f).name, f.parameters[0], f.parameters[1]);
}

Activation CheckedActivation(nb::handle name, const nb::kwargs& parameters) {
  const Activation f = ToActivation(name, parameters);
  CheckActivation(&f, {nullptr, SELFGATE_F64, 0, nullptr, nullptr, SELFGATE_CPU, 0, 0});
  return f;
}

}  // namespace

Activation ToActivation(nb::handle name, const nb::kwargs& parameters) {
  if (!nb::isinstance<nb::str>(name) && !nb::isinstance<Activation>(name)) {
    Fail(SELFGATE_BAD_DTYPE, "the activation is a ", nb::inst_name(name).c_str(),
         "; expected its name");
  }
  Activation f = nb::isinstance<nb::str>(name) ? Parse(nb::cast<std::string_view>(name))
                                               : nb::cast<Activation>(name);
  for (const auto [key, value] : parameters) {
    const auto parameter = nb::cast<std::string_view>(key);
    double number = 0;
    if (!nb::try_cast(value, number)) {
      Fail(SELFGATE_BAD_DTYPE, parameter, " is a ", nb::inst_name(value).c_str(),
           "; expected a number");
    }
    SetParameter(f, parameter, number);
  }
  return f;
}

void BindActivation(nb::module_& module) {
  nb::class_<Activation>(module, "Activation", "An activation with its parameters.")
      .def(
          "__init__",
          [](Activation* self, nb::handle name, const nb::kwargs& parameters) {
            *self = CheckedActivation(name, parameters);
          },
          nb::arg("name"), nb::arg("parameters"),
          nb::sig("def __init__(self, name: str | Activation, **parameters: float) -> None"))
      .def_prop_ro("name", [](const Activation& f) { return DescriptionOf(f).name; })
      .def_prop_ro("formula", [](const Activation& f) { return DescriptionOf(f).formula; })
      .def_prop_ro("smooth", [](const Activation& f) { return math::Activations::kSmooth[f.kind]; })
      .def_prop_ro("parameters", ParametersOf)
      .def("__repr__", Spell)
      .def(
          "__eq__",
          [](const Activation& f, nb::handle other) {
            return nb::isinstance<Activation>(other) &&
                   StateOf(f).equal(StateOf(nb::cast<Activation>(other)));
          },
          nb::arg("other").none())
      .def("__hash__", [](const Activation& f) { return nb::hash(StateOf(f)); })
      .def("__getstate__", StateOf)
      .def("__setstate__", [](Activation* self, const State& state) {
        *self = {Parse(nb::cast<std::string_view>(state[0])).kind,
                 {nb::cast<double>(state[1]), nb::cast<double>(state[2])}};
      });
  module.def(
      "gain",
      [](nb::handle name, const nb::kwargs& parameters) {
        return calibrate::Gain(CheckedActivation(name, parameters));
      },
      nb::arg("activation"), nb::arg("parameters"),
      nb::sig("def gain(activation: str | Activation, **parameters: float) -> float"),
      "The weights' gain that keeps a unit normal signal's mean square at 1 after the activation.");
  module.def(
      "activations",
      [] {
        std::vector<std::string> names;
        for (const auto& description : math::Activations::kDescriptions)
          names.emplace_back(description.name);
        return names;
      },
      "The name of every activation.");
}

}  // namespace selfgate::python
