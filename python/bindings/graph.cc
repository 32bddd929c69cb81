// The graph analysis, for the framework adapters.
#include <nanobind/stl/function.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/set.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include "bindings.h"
#include "graph/folds.h"
#include "graph/fusions.h"
#include "graph/integers.h"
#include "graph/match.h"
#include "graph/swaps.h"

namespace selfgate::python {
namespace {

using namespace nb::literals;
using namespace graph;

void BindOps(nb::module_& module) {
  nb::enum_<Op>(module, "Op")
      .value("OPAQUE", Op::kOpaque)
      .value("BLEND", Op::kBlend)
      .value("STEP", Op::kStep)
      .value("NORM", Op::kNorm)
      .value("IDENTITY", Op::kIdentity)
      .value("MOVE", Op::kMove)
      .value("ROUND", Op::kRound)
      .value("ADD", Op::kAdd)
      .value("SUB", Op::kSub)
      .value("MUL", Op::kMul)
      .value("DIV", Op::kDiv)
      .value("NEG", Op::kNeg)
      .value("ABS", Op::kAbs)
      .value("MIN", Op::kMin)
      .value("MAX", Op::kMax)
      .value("POW", Op::kPow)
      .value("SQRT", Op::kSqrt)
      .value("RECIPROCAL", Op::kReciprocal)
      .value("EXP", Op::kExp)
      .value("LOG", Op::kLog)
      .value("LOG1P", Op::kLog1p)
      .value("ERF", Op::kErf)
      .value("ERFC", Op::kErfc)
      .value("LESS", Op::kLess)
      .value("LESS_EQUAL", Op::kLessEqual)
      .value("WHERE", Op::kWhere);
  nb::enum_<Role>(module, "Role")
      .value("OTHER", Role::kOther)
      .value("INPUT", Role::kInput)
      .value("LAYER", Role::kLayer)
      .value("FOLDED_LAYER", Role::kFoldedLayer)
      .value("CHANNEL_NORM", Role::kChannelNorm)
      .value("FEATURE_NORM", Role::kFeatureNorm)
      .value("REDUCTION", Role::kReduction)
      .value("DROPOUT", Role::kDropout);
}

Node NodeOf(Op op, std::vector<int> inputs, std::string label, double epsilon) {
  Node node;
  node.op = op;
  node.inputs = std::move(inputs);
  node.label = std::move(label);
  node.epsilon = epsilon;
  return node;
}

void BindBuilding(nb::module_& module) {
  nb::class_<Linear>(module, "Linear")
      .def(nb::init<int, int, int64_t, int64_t, bool, bool, bool, bool>(), "input_axis"_a,
           "output_axis"_a, "inputs"_a, "outputs"_a, "padded"_a, "can_have_bias"_a, "can_refit"_a,
           "takes_norm"_a = false);
  nb::class_<Graph>(module, "Graph", "Each method that adds a node returns its number.")
      .def(nb::init<>())
      .def("__len__", &Graph::size)
      .def(
          "add",
          [](Graph& graph, Op op, std::vector<int> inputs, std::string label, double epsilon,
             int64_t permutation) {
            Node node = NodeOf(op, std::move(inputs), std::move(label), epsilon);
            node.permutation = permutation;
            return graph.Add(std::move(node));
          },
          "op"_a, "inputs"_a, "label"_a = "", "epsilon"_a = 0.0, "permutation"_a = 0)
      .def(
          "add_constant",
          [](Graph& graph, std::vector<double> values, int axis) {
            Node node = NodeOf(Op::kConstant, {}, "", 0);
            node.constant = {std::move(values), axis};
            return graph.Add(std::move(node));
          },
          "values"_a, "axis"_a = 0)
      .def("add_activation",
           [](Graph& graph, const Activation& f, int input, std::string label, double epsilon) {
             Node node = NodeOf(Op::kActivation, {input}, std::move(label), epsilon);
             node.activation = f;
             return graph.Add(std::move(node));
           })
      .def("add_linear",
           [](Graph& graph, const Linear& linear, int input, std::string label, double epsilon) {
             Node node = NodeOf(Op::kLinear, {input}, std::move(label), epsilon);
             node.linear = linear;
             return graph.Add(std::move(node));
           })
      .def("is_constant", &Graph::IsConstant)
      .def("mark_escaping", &Graph::MarkEscaping)
      .def("mark_uncertain", &Graph::MarkUncertain)
      .def("describe", &Graph::Describe)
      .def("find_sites", FindSites)
      .def("find_residual_gates",
           [](const Graph& graph, const std::vector<Site>& sites) {
             return FindResidualGates(graph, sites);
           })
      .def("plan_fusions", [](const Graph& graph,
                              const std::vector<Site>& sites) { return PlanFusions(graph, sites); })
      .def("plan_repair", [](const Graph& graph,
                             const std::vector<Site>& sites) { return PlanRepair(graph, sites); })
      .def("plan_integer_runs",
           [](const Graph& graph, const std::vector<Site>& sites, const std::set<std::string>& ops,
              const std::vector<Activation>& split) {
             std::set<int> kinds;
             for (const Activation& f : split) kinds.insert(f.kind);
             return PlanIntegerRuns(graph, sites, ops, kinds);
           })
      .def("has_input_to_itself", HasInputToItself)
      .def("only_user", &Graph::OnlyUser)
      .def("make_linear", &Graph::MakeLinear)
      .def("labels_of", LabelsOf);
}

void BindResults(nb::module_& module) {
  nb::class_<PerChannel>(module, "PerChannel")
      .def_ro("values", &PerChannel::values)
      .def_ro("axis", &PerChannel::axis)
      .def("all_equal", &PerChannel::AllEqual);
  nb::class_<Line>(module, "Line")
      .def_ro("scale", &Line::scale)
      .def_ro("shift", &Line::shift)
      .def_prop_ro("steps", &Line::Steps);
  nb::class_<Site>(module, "Site")
      .def_ro("activation", &Site::activation)
      .def_ro("beta", &Site::beta)
      .def_ro("before", &Site::before)
      .def_ro("after", &Site::after)
      .def_ro("input", &Site::input)
      .def_ro("output", &Site::output)
      .def_ro("nodes", &Site::nodes)
      .def_ro("moves", &Site::moves)
      .def_ro("multipliers", &Site::multipliers)
      .def_ro("residual", &Site::residual)
      .def_ro("sealed", &Site::sealed)
      .def_ro("rounded", &Site::rounded)
      .def_prop_ro("wrapped", &Site::IsWrapped);
  nb::class_<ResidualGate>(module, "ResidualGate")
      .def_ro("sum", &ResidualGate::sum)
      .def_ro("x", &ResidualGate::x)
      .def_ro("gate", &ResidualGate::gate);
  nb::class_<Fusion>(module, "Fusion")
      .def_ro("norm", &Fusion::norm)
      .def_ro("up", &Fusion::up)
      .def_ro("output", &Fusion::output)
      .def_ro("obstacle", &Fusion::obstacle)
      .def_ro("least_elements", &Fusion::least_elements)
      .def_ro("least_for_inference", &Fusion::least_for_inference);
  nb::class_<SiteRepair>(module, "SiteRepair")
      .def_ro("producer", &SiteRepair::producer)
      .def_ro("consumers", &SiteRepair::consumers)
      .def_ro("can_shift_input", &SiteRepair::can_shift_input)
      .def_ro("shift_penalty", &SiteRepair::shift_penalty);
  nb::class_<RepairPlan>(module, "RepairPlan")
      .def_ro("sites", &RepairPlan::sites)
      .def_ro("refits", &RepairPlan::refits);
  nb::class_<Fold>(module, "Fold")
      .def_ro("input", &Fold::input)
      .def_ro("output", &Fold::output)
      .def_ro("removed", &Fold::removed)
      .def_ro("into_producer", &Fold::into_producer)
      .def_ro("left", &Fold::left)
      .def_ro("into_consumers", &Fold::into_consumers)
      .def_ro("consumers", &Fold::consumers)
      .def_ro("left_as_norm", &Fold::left_as_norm)
      .def_ro("channels", &Fold::channels);
}

nb::object Plain(const PerChannel& numbers) {
  return numbers.IsScalar() ? nb::cast(numbers.values[0]) : nb::cast(numbers.values);
}

nb::typed<nb::dict, nb::str, nb::any> Describe(const Graph& graph, const Site& site) {
  const nb::object f = nb::cast(site.activation);
  nb::dict row;
  row["activation"] = f.attr("name");
  row["parameters"] = f.attr("parameters");
  if (!site.beta.values.empty()) row["parameters"]["beta"] = site.beta.values;
  nb::dict wrapper;
  wrapper["a"] = Plain(site.before.scale);
  wrapper["b"] = Plain(site.before.shift);
  wrapper["c"] = Plain(site.after.scale);
  wrapper["d"] = Plain(site.after.shift);
  row["wrapper"] = site.IsWrapped() ? nb::object(wrapper) : nb::none();
  row["spelling"] = LabelsOf(graph, site);
  row["residual"] = site.residual;
  row["quantized"] = site.rounded;
  return row;
}

void BindTarget(nb::module_& module) {
  using Sites = const std::vector<Site>&;
  nb::class_<Target>(module, "Target")
      .def("__init__",
           [](Target* self, std::set<std::string> ops, bool lines_as_norm) {
             new (self) Target{std::move(ops), {}, lines_as_norm};
           })
      .def("add_spelling",
           [](Target& target, const Activation& f, std::vector<std::string> ops, int version,
              bool takes_channels) {
             target.spellings.push_back({f.kind, std::move(ops), version, takes_channels});
           })
      .def("without_norms",
           [](Target target) {
             target.lines_as_norm = false;
             return target;
           })
      .def("best", &Target::Best)
      .def("takes", &Target::Takes)
      .def("plan_spellings",
           [](const Target& target, const Graph& graph, Sites sites, int version) {
             return PlanSpellings(graph, sites, target, version);
           })
      .def("plan_folds",
           [](const Target& target, const Graph& graph, Sites sites, const GainOf& gain_of) {
             return PlanFolds(graph, sites, target, gain_of);
           });
}

}  // namespace

void BindGraph(nb::module_& module) {
  BindOps(module);
  BindResults(module);
  BindBuilding(module);
  BindTarget(module);
  module.def("is_self_gated", IsSelfGated);
  module.def("identify", [](const std::function<std::vector<double>(std::vector<double>)>& sample) {
    return Identify([&](std::span<const double> x) { return sample({x.begin(), x.end()}); });
  });
  module.def("is_late", IsLate);
  module.def("describe", Describe, "A site, as `inspect` lists it.");
}

}  // namespace selfgate::python
