// Measurements of models' values, for the framework adapters.
#include <nanobind/ndarray.h>
#include <nanobind/stl/function.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/vector.h>

#include "bindings.h"
#include "calibrate/budget.h"
#include "calibrate/channel_fit.h"
#include "calibrate/patches.h"
#include "calibrate/ranges.h"

namespace selfgate::python {
namespace {

using namespace nb::literals;
using namespace calibrate;

template <class T>
using Dense = nb::ndarray<const T, nb::c_contig, nb::device::cpu>;

template <class T>
std::span<const T> SpanOf(const Dense<T>& array) {
  return {array.data(), array.size()};
}

void BindRepair(nb::module_& module) {
  using Extents = std::vector<int64_t>;
  nb::class_<ChannelFit>(module, "ChannelFit")
      .def_ro("a", &ChannelFit::a)
      .def_ro("b", &ChannelFit::b)
      .def_ro("c", &ChannelFit::c)
      .def_ro("d", &ChannelFit::d)
      .def_ro("plain_sqnr_db", &ChannelFit::plain_sqnr_db)
      .def_ro("fitted_sqnr_db", &ChannelFit::fitted_sqnr_db);
  module.def(
      "fit_channels",
      [](const Activation& f, const Activation& g, const Dense<float>& samples, bool shifts_input,
         bool scales_output, double shift_penalty) {
        return FitChannels(f, g, SpanOf(samples), samples.shape(0),
                           {shifts_input, scales_output, shift_penalty});
      },
      Signature("fit_channels", "*arguments: typing.Any"));
  module.def(
      "gather_patches",
      [](const Dense<float>& x, const Extents& input, const Extents& output, const Extents& kernel,
         const Extents& strides, const Extents& dilations, const Extents& padding,
         const Dense<int64_t>& positions, const nb::ndarray<float, nb::c_contig>& patches) {
        GatherPatches(SpanOf(x), x.shape(1), {input, output, kernel, strides, dilations, padding},
                      SpanOf(positions), {patches.data(), patches.size()});
      },
      Signature("gather_patches", "*arguments: typing.Any"));
}

void BindRanges(nb::module_& module) {
  module.def(
      "best_range",
      [](const Statistics& seen, const std::optional<Activation>& next, bool symmetric) {
        const Range range = BestRange(seen, next, symmetric);
        return std::pair(range.low, range.high);
      },
      "seen"_a, "next"_a.none(), "symmetric"_a);
  module.def("image_of", [](const Activation& f, double low, double high) {
    const Range range = ImageOf(f, {low, high});
    return std::pair(range.low, range.high);
  });
}

}  // namespace

void BindCalibrate(nb::module_& module) {
  BindRepair(module);
  BindRanges(module);
  nb::class_<Split>(module, "Split")
      .def(nb::init<int64_t>())
      .def_ro("fitting", &Split::fitting)
      .def_ro("held_back", &Split::held_back);
  module.def("require_samples", RequireSamples);
  module.def("check_budget", CheckBudget);
  module.def("most_within", [](double budget, const std::vector<double>& harms,
                               const std::function<double(const std::vector<int>&)>& error_of) {
    return MostWithin(budget, harms, error_of);
  });
}

}  // namespace selfgate::python
