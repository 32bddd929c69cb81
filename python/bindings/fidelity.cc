// The comparison of two models' values.
#include "fidelity/fidelity.h"

#include <nanobind/ndarray.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include "bindings.h"

namespace selfgate::python {
namespace {

using namespace nb::literals;
using namespace fidelity;
using Doubles = nb::ndarray<const double, nb::c_contig, nb::device::cpu>;

Tensor TensorOf(const Doubles& array) {
  return {{array.data(), array.size()}, {array.shape_ptr(), array.ndim()}};
}

void Add(Fidelity& fidelity, const Doubles& reference, const Doubles& candidate,
         const std::vector<Doubles>& controls, bool extreme, bool large) {
  std::vector<Tensor> tensors(controls.size());
  std::ranges::transform(controls, tensors.begin(), TensorOf);
  fidelity.Add(TensorOf(reference), TensorOf(candidate), tensors, extreme, large);
}

}  // namespace

void BindFidelity(nb::module_& module) {
  nb::enum_<Verdict>(module, "Verdict")
      .value("SAME", Verdict::kSame)
      .value("NOT_COMPARED", Verdict::kNotCompared)
      .value("DIFFERENT", Verdict::kDifferent);
  module.def("nudge_of", NudgeOf);
  nb::class_<Fidelity>(module, "Fidelity")
      .def(nb::init<double>(), "epsilon"_a = 0x1p-23)
      .def("add", Add, "reference"_a, "candidate"_a, "controls"_a = std::vector<Doubles>(),
           "extreme"_a = false, "large"_a = false,
           Signature("add",
                     "self, reference: typing.Any, candidate: typing.Any, "
                     "controls: Sequence[typing.Any] = (), extreme: bool = False, "
                     "large: bool = False"))
      .def("add_mismatch", &Fidelity::AddMismatch)
      .def_prop_ro("verdict", [](const Fidelity& self) { return self.Judge().verdict; })
      .def_prop_ro("reason", [](const Fidelity& self) { return self.Judge().reason; })
      .def_prop_ro("is_close_call", &Fidelity::IsCloseCall)
      .def_prop_ro("mismatch", &Fidelity::mismatch)
      .def_prop_ro("largest_error", &Fidelity::LargestError)
      .def_prop_ro("largest_value", &Fidelity::LargestValue)
      .def_prop_ro("relative_error", &Fidelity::RelativeError)
      .def_prop_ro("error_bound", &Fidelity::ErrorBound)
      .def_prop_ro("sqnr_db", &Fidelity::SqnrDb)
      .def_prop_ro("worst_channel_sqnr_db", &Fidelity::WorstChannelSqnrDb)
      .def_prop_ro("cosine", &Fidelity::Cosine)
      .def_prop_ro("top1_agreement", &Fidelity::Top1Agreement);
}

}  // namespace selfgate::python
