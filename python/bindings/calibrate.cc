// Measurements of models' values, for the framework adapters.
#include <nanobind/ndarray.h>

#include "api/errors.h"
#include "bindings.h"
#include "calibrate/fidelity.h"

namespace selfgate::python {
namespace {

using namespace nb::literals;
using namespace calibrate;

template <class T>
using Dense = nb::ndarray<const T, nb::c_contig, nb::device::cpu>;

void AddPair(Fidelity& fidelity, const Dense<double>& reference, const Dense<double>& candidate) {
  if (reference.size() != candidate.size()) {
    Fail(SELFGATE_BAD_SHAPE, "cannot compare ", reference.size(), " values with ",
         candidate.size());
  }
  const int64_t classes = reference.ndim() < 2 ? 0 : reference.shape(reference.ndim() - 1);
  fidelity.Add({reference.data(), reference.size()}, {candidate.data(), candidate.size()}, classes);
}

}  // namespace

void BindCalibrate(nb::module_& module) {
  const auto add = Signature("add", "self, reference: typing.Any, candidate: typing.Any");
  nb::class_<Fidelity>(module, "Fidelity")
      .def(nb::init<>())
      .def("add", AddPair, "reference"_a, "candidate"_a, add)
      .def_prop_ro("largest_error", &Fidelity::LargestError)
      .def_prop_ro("largest_value", &Fidelity::LargestValue)
      .def_prop_ro("sqnr_db", &Fidelity::SqnrDb)
      .def_prop_ro("cosine", &Fidelity::Cosine)
      .def_prop_ro("top1_agreement", &Fidelity::Top1Agreement)
      .def("is_same", &Fidelity::IsSame);
}

}  // namespace selfgate::python
