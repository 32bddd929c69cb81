#include "graph/fusions.h"

#include "math/activations.h"

namespace selfgate::graph {
namespace {

constexpr int64_t kElementsToRepayACall = 4096;
// Fusing a piecewise activation saves only one pass over memory.
constexpr int64_t kElementsToRepayOnePass = 1 << 18;

// A bounded activation is usually a small gate that is broadcast, which no kernel gains on.
int FindUp(const Graph& graph, const Site& site) {
  const int kind = site.activation.kind;
  const int product = graph.OnlyUser(site.output);
  if (kind == SELFGATE_SIGMOID || kind == SELFGATE_HARDSIGMOID || kind == SELFGATE_TANH ||
      product == kNone || graph[product].op != Op::kMul) {
    return kNone;
  }
  const std::vector<int>& factors = graph[product].inputs;
  const int up = factors[factors[0] == site.output ? 1 : 0];
  return up == site.output || graph.IsConstant(up) ? kNone : up;
}

Fusion Plan(const Graph& graph, const Site& site) {
  Fusion fusion;
  fusion.output = site.output;
  if (site.IsWrapped() || !site.moves.empty() || site.rounded || site.multipliers.size() > 1) {
    fusion.obstacle = "it is interleaved with other steps";
    return fusion;
  }
  if (!site.exact) fusion.obstacle = "it differs from the kernel on NaN, infinity or at a bound";
  if (!site.sealed) fusion.obstacle = "a value inside it is used elsewhere";
  if (!site.multipliers.empty()) {
    fusion.up = site.multipliers[0];
  } else if (graph[site.input].op == Op::kNorm && HasInputToItself(graph, site)) {
    fusion.norm = site.input;
    const bool cheap =
        !math::Activations::kSmooth[site.activation.kind] && LabelsOf(graph, site).size() == 1;
    fusion.least_for_inference = cheap ? kElementsToRepayOnePass : 0;
    return fusion;
  } else if (fusion.up = FindUp(graph, site); fusion.up != kNone) {
    fusion.output = graph.OnlyUser(site.output);
  }
  if (LabelsOf(graph, site).size() > 1) return fusion;
  fusion.least_elements = kElementsToRepayACall;
  if (fusion.up == kNone && !math::Activations::kSmooth[site.activation.kind]) {
    fusion.obstacle = "the framework's own op is bound by memory already";
  }
  return fusion;
}

}  // namespace

std::vector<Fusion> PlanFusions(const Graph& graph, std::span<const Site> sites) {
  std::vector<Fusion> fusions;
  std::vector<bool> taken(graph.size());
  for (const Site& site : sites) {
    Fusion fusion = Plan(graph, site);
    if (taken[fusion.output]) {  // In f(a) · g(b), only one can be the gate.
      fusion.up = kNone;
      fusion.output = site.output;
    }
    taken[fusion.output] = true;
    fusions.push_back(std::move(fusion));
  }
  return fusions;
}

}  // namespace selfgate::graph
