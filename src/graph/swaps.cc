#include "graph/swaps.h"

#include <array>
#include <cmath>

#include "api/elementwise.h"
#include "api/names.h"

namespace selfgate::graph {
namespace {

// About the share of a padded convolution's taps that fall outside a small feature map.
constexpr double kPaddedShare = 0.1;

bool IsRefittable(const Node& node) { return node.op == Op::kLinear && node.linear.can_refit; }

// For each node, how much a constant added to one of its channels costs after the refit: nothing if
// every path ends in a layer that can take it, and infinity if one meets a sum or a product first.
std::vector<double> ShiftPenalties(const Graph& graph) {
  std::vector<double> penalties(graph.size());
  for (int id = graph.size(); id-- > 0;) {
    double penalty = graph[id].escapes ? HUGE_VAL : 0;
    for (const int user : graph[id].users) {
      const Node& node = graph[user];
      double own = HUGE_VAL;
      if (IsRefittable(node) && node.linear.can_have_bias)
        own = node.linear.padded ? kPaddedShare : 0;
      if (node.op == Op::kBlend || node.op == Op::kMove || graph.AsLine(user))
        own = penalties[user];
      penalty = std::max(penalty, own);
    }
    penalties[id] = penalty;
  }
  return penalties;
}

SiteRepair PlanSite(const Graph& graph, const Site& site, double shift_penalty) {
  SiteRepair repair;
  int source = site.input;
  if (site.IsWrapped() || !site.beta.values.empty() || !HasInputToItself(graph, site))
    return repair;
  if (graph[source].op == Op::kNorm) {
    source = graph[source].inputs[0];
    if (graph.OnlyUser(source) == kNone) return {};
  }
  if (!IsRefittable(graph[source]) || (source != site.input && !graph[source].linear.takes_norm))
    return {};
  repair.producer = source;
  repair.can_shift_input = graph[source].linear.can_have_bias;
  repair.shift_penalty = site.multipliers.empty() ? shift_penalty : HUGE_VAL;
  const Linear& made = graph[source].linear;
  const Node& output = graph[site.output];
  const bool direct = std::ranges::all_of(output.users, [&](int id) {
    const Linear& next = graph[id].linear;
    return IsRefittable(graph[id]) && next.input_axis == made.output_axis &&
           next.inputs == made.outputs;
  });
  if (direct && !output.escapes && site.moves.empty()) repair.consumers = output.users;
  return repair;
}

}  // namespace

// Only those dip below 0 and come back.
bool IsSelfGated(const Activation& f) {
  std::array y{-1.0, -1e3};
  EvaluateValues(PresetOf(f.kind), y, y.data());
  return y[0] < 0 && y[1] == 0;
}

bool IsLate(size_t position, size_t count) { return position == 0 || 5 * position >= 2 * count; }

RepairPlan PlanRepair(const Graph& graph, std::span<const Site> swapped) {
  RepairPlan plan;
  const std::vector<double> penalties = ShiftPenalties(graph);
  std::vector<bool> affected(graph.size());
  for (const Site& site : swapped) {
    plan.sites.push_back(PlanSite(graph, site, penalties[site.output]));
    affected[site.output] = true;
  }
  for (int id = 0; id < graph.size(); ++id) {
    if (std::ranges::none_of(graph[id].inputs, [&](int input) { return affected[input]; }))
      continue;
    affected[id] = true;
    if (IsRefittable(graph[id])) plan.refits.push_back(id);
  }
  return plan;
}

}  // namespace selfgate::graph
