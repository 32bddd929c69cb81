// Statistics and the diagnosis, for the framework adapters.
#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include "array.h"
#include "bindings.h"
#include "doctor/examination.h"
#include "doctor/initial_scales.h"
#include "statistics/trials.h"

namespace selfgate::python {
namespace {

using namespace nb::literals;
using namespace doctor;

// Ranks of one job exchange statistics, so their state is their bytes.
template <class T>
nb::bytes BytesOf(std::span<const T> items) {
  return nb::bytes(items.data(), items.size_bytes());
}

template <class T>
std::vector<T> ItemsOf(nb::handle state) {
  const auto bytes = nb::cast<nb::bytes>(state);
  std::vector<T> items(bytes.size() / sizeof(T));
  std::copy_n(bytes.c_str(), items.size() * sizeof(T), reinterpret_cast<char*>(items.data()));
  return items;
}

void BindStatistics(nb::module_& module) {
  nb::class_<Summary>(module, "Summary")
      .def_ro("count", &Summary::count)
      .def_ro("low", &Summary::low)
      .def_ro("high", &Summary::high)
      .def_ro("nans", &Summary::nans)
      .def_prop_ro("non_finite", &Summary::NonFinite)
      .def_prop_ro("mean", &Summary::Mean)
      .def_prop_ro("rms", &Summary::Rms)
      .def_prop_ro("deviation", &Summary::Deviation)
      .def_prop_ro("largest", &Summary::Largest);
  using State = nb::typed<nb::tuple, nb::any, bool, double, nb::bytes, nb::bytes, nb::bytes>;
  nb::class_<Statistics>(module, "Statistics")
      .def(nb::init<std::optional<int>, bool>(), "axis"_a = nb::none(), "histogram"_a = false)
      .def(
          "add", [](Statistics& self, nb::handle values) { self.Add(AnyArray(values, "values")); },
          "values"_a)
      .def("merge", &Statistics::Merge)
      .def("quantile", &Statistics::Quantile)
      .def("in_brief",
           [](const Statistics& self) {
             return Statistics{{}, false, 0, {self.Total()}, {}};
           })
      .def_ro("channels", &Statistics::channels)
      .def_prop_ro("total", &Statistics::Total)
      .def_prop_ro("spread", &Statistics::Spread)
      .def("__getstate__",
           [](const Statistics& self) -> State {
             return nb::make_tuple(self.axis, self.has_histogram, self.samples,
                                   BytesOf<Summary>(self.channels), BytesOf<Bin>(self.bins),
                                   BytesOf<Variety::Sketch>(self.variety.sketches));
           })
      .def("__setstate__", [](Statistics* self, const State& state) {
        new (self) Statistics{nb::cast<std::optional<int>>(state[0]),
                              nb::cast<bool>(state[1]),
                              nb::cast<double>(state[2]),
                              ItemsOf<Summary>(state[3]),
                              ItemsOf<Bin>(state[4]),
                              {ItemsOf<Variety::Sketch>(state[5])}};
      });
  nb::class_<Trials>(module, "Trials")
      .def("__init__",
           [](Trials* self, const std::vector<double>& values) { new (self) Trials(values); })
      .def_ro("mean", &Trials::mean)
      .def_ro("deviation", &Trials::deviation)
      .def("chance_of_gap", ChanceOfGap);
}

void BindExamination(nb::module_& module) {
  nb::class_<Finding>(module, "Finding")
      .def_ro("rule", &Finding::rule)
      .def_ro("site", &Finding::site)
      .def_ro("evidence", &Finding::evidence)
      .def_ro("advice", &Finding::advice)
      .def_ro("harms", &Finding::harms);
  nb::class_<Picture>(module, "Picture")
      .def_ro("low", &Picture::low)
      .def_ro("high", &Picture::high)
      .def_ro("shares", &Picture::shares)
      .def_ro("curve", &Picture::curve);
  nb::class_<Idleness>(module, "Idleness")
      .def_ro("dead", &Idleness::dead)
      .def_ro("linear", &Idleness::linear);
  nb::class_<Examination>(module, "Examination")
      .def(nb::init<const graph::Graph&, std::vector<std::string>, std::vector<int>, int>(),
           nb::keep_alive<1, 2>())
      .def("add_value", [](Examination& self, int id,
                           nb::handle value) { self.AddValue(id, AnyArray(value, "value")); })
      .def("add_gradient",
           [](Examination& self, int id, nb::handle gradient) {
             self.AddGradient(id, AnyArray(gradient, "gradient"));
           })
      .def("clear",
           [](Examination& self) {
             self.values.clear();
             self.gradients.clear();
           })
      .def("records",
           [](const Examination& self) {
             return std::vector{self.values, self.gradients};
           })
      .def("merge", &Examination::Merge)
      .def("value", &Examination::Value, nb::rv_policy::copy)
      .def("gradient", &Examination::Gradient, nb::rv_policy::copy)
      .def("set_target", &Examination::SetTarget)
      .def("diagnose", &Examination::Diagnose)
      .def("picture_of", &Examination::PictureOf)
      .def("idleness_of", [](const Examination& self, int site) { return self.IdlenessOf(site); });
}

}  // namespace

void BindDoctor(nb::module_& module) {
  BindStatistics(module);
  BindExamination(module);
  module.def("initial_scales", InitialScales);
}

}  // namespace selfgate::python
