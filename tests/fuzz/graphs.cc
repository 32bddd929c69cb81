// Runs every analysis on any graph. A site has to compute what its nodes do.
#include <array>

#include "api/elementwise.h"
#include "api/names.h"
#include "choices.h"
#include "doctor/examination.h"
#include "doctor/initial_scales.h"
#include "graph/folds.h"
#include "graph/fusions.h"
#include "graph/integers.h"
#include "graph/region.h"
#include "graph/swaps.h"

namespace selfgate::fuzz {
namespace {

using namespace graph;

double Number(Choices& choose) {
  return choose.Rarely() ? choose.Among<double>({NAN, HUGE_VAL, -HUGE_VAL, 1e300, 3e38, 1e-310})
                         : choose.Among({1.0, 0.0, 3.0, 6.0, 0.5, 1.0 / 6, 0.2, -1.0, 2.0, 1.702,
                                         -15.0, 15.0, 1e-4, 1e4});
}

Node AnyNode(Choices& choose, int size) {
  Node node;
  node.label = choose.Among({"Mul", "Add", "Conv", ""});
  node.epsilon = choose.Rarely() ? 0x1p-10 : 0x1p-23;
  const int any = choose.Below(static_cast<int>(Op::kWhere) + 1);
  node.op = choose.Among({static_cast<Op>(any), static_cast<Op>(any), Op::kConstant,
                          Op::kActivation, Op::kMul, Op::kAdd, Op::kLinear});
  const bool binary = (node.op >= Op::kAdd && node.op <= Op::kDiv) ||
                      (node.op >= Op::kMin && node.op <= Op::kPow) || node.op >= Op::kLess;
  int inputs = node.op == Op::kWhere ? 3 : (binary ? 2 : 1);
  if (node.op == Op::kOpaque || node.op == Op::kBlend) inputs = choose.Below(3);
  if (node.op == Op::kConstant) {
    inputs = 0;
    node.constant = {std::vector<double>(choose.Among({1, 1, 1, 2, 3})), -1 - choose.Below(2)};
    for (double& value : node.constant.values) value = Number(choose);
  }
  for (int k = 0; k < inputs; ++k)
    node.inputs.push_back(size - 1 - choose.Below(std::min(size, 5)));
  node.activation = PresetOf(choose.Below(math::Activations::kCount));
  if (node.op == Op::kLinear) {
    node.linear = {-choose.Below(3),    -1 - choose.Below(2), 1 + choose.Below(3),
                   1 + choose.Below(3), choose.Below(2) == 0, choose.Below(2) == 0};
    node.role = Role::kLayer;
  } else if (choose.Below(8) == 7) {
    node.role = static_cast<Role>(choose.Below(static_cast<int>(Role::kDropout) + 1));
  }
  node.permutation = choose.Below(2);
  node.escapes = choose.Rarely();
  return node;
}

void CheckSite(const Graph& graph, const Site& site) {
  Require(std::ranges::is_sorted(site.nodes) && site.nodes.back() == site.output &&
              site.input < site.nodes[0],
          "a site's nodes lie between its input and its output");
  Require(!graph[site.input].IsInner() && !graph[site.output].IsInner(),
          "a site begins and ends on values that the framework has");
  const std::optional<Region> region =
      site.multipliers.empty() ? Region::Between(graph, site.input, {site.output}) : std::nullopt;
  if (!region || !site.beta.values.empty()) return;
  const std::array t{-7.3, -2.6, -0.9, 0.11, 0.7, 2.2, 5.1};
  std::array<double, t.size()> x{}, wanted{};
  for (size_t i = 0; i < t.size(); ++i) x[i] = (t[i] - site.before.shift[0]) / site.before.scale[0];
  EvaluateValues(site.activation, t, wanted.data());
  const std::vector<double> y = (*region)(x, 0);
  for (size_t i = 0; i < t.size(); ++i) {
    const double got = (y[i] - site.after.shift[0]) / site.after.scale[0];
    Require(!std::isfinite(got) || std::abs(got - wanted[i]) < 0.05, "a site is its activation");
  }
}

void Examine(Choices& choose, const Graph& graph, size_t sites) {
  doctor::Examination seen(graph, std::vector<std::string>(graph.size()),
                           std::vector<int>(sites, 2), 1);
  for (int id = 0; id < graph.size(); ++id) {
    std::vector<float> values(choose.Among({96, 96, 3, 0}));
    const double scale = Number(choose), shift = Number(choose);
    for (size_t i = 0; i < values.size(); ++i)
      values[i] = static_cast<float>(shift + scale * std::sin(i));
    const View view(values.data(), {std::ssize(values) / 3, 3});
    if (!choose.Rarely()) seen.AddValue(id, view);
    if (choose.Below(2) == 1) seen.AddGradient(id, view);
  }
  seen.SetTarget({{"Mul"}, {}}, "target", choose.Below(2) == 0);
  for (const doctor::Finding& finding : seen.Diagnose())
    Require(!finding.evidence.empty() && !finding.advice.empty(), "a finding explains itself");
  for (int site = 0; site < seen.site_count(); ++site) seen.PictureOf(site);
  doctor::InitialScales(graph);
}

void Analyse(Choices& choose) {
  Graph graph;
  graph.Add({});
  for (int count = 1 + choose.Below(40); count > 0; --count)
    graph.Add(AnyNode(choose, graph.size()));
  graph.MarkEscaping(graph.size() - 1);
  const std::vector<Site> sites = FindSites(graph);
  for (const Site& site : sites) CheckSite(graph, site);
  const Target target{
      {"Mul", "Add"}, {{SELFGATE_SILU, {"Mul", "Add"}, 1, true}}, choose.Below(2) == 0};
  PlanSpellings(graph, sites, target, 1);
  PlanFolds(graph, sites, target, [](int) { return 1.0; });
  PlanFusions(graph, sites);
  PlanRepair(graph, sites);
  PlanIntegerRuns(graph, sites, target.ops, {SELFGATE_SILU});
  FindResidualGates(graph, sites);
  if (choose.Below(8) == 7) Examine(choose, graph, sites.size());  // It takes far longer.
}

}  // namespace
}  // namespace selfgate::fuzz

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  selfgate::fuzz::Choices choose({data, size});
  selfgate::fuzz::Analyse(choose);
  return 0;
}
