#include "graph/flow.h"

#include <set>

namespace selfgate::graph {
namespace {

constexpr int kMostSteps = 10;

bool Passes(const Node& node) {
  return node.role == Role::kDropout || node.op == Op::kIdentity || node.op == Op::kMove ||
         node.op == Op::kRound;
}

bool Squashes(const Site& site) {
  return site.activation.kind == SELFGATE_SIGMOID || site.activation.kind == SELFGATE_HARDSIGMOID;
}

}  // namespace

Flow::Flow(const Graph& graph)
    : graph_(graph),
      sites_(FindSites(graph)),
      site_of_(graph.size(), kNone),
      shortcut_(graph.size(), kNone),
      latest_(graph.size(), kNone),
      learned_(graph.size()),
      feeds_layer_(graph.size()),
      runs_(graph.size()) {
  for (int site = 0; site < std::ssize(sites_); ++site) {
    for (const int id : sites_[site].nodes) site_of_[id] = site;
  }
  for (int site = 0; site < std::ssize(sites_); ++site) site_of_[sites_[site].output] = site;
  for (int id = 0; id < graph.size(); ++id) Follow(id);
  for (int id = graph.size(); id-- > 0;) {
    feeds_layer_[id] = std::ranges::any_of(
        graph[id].users, [&](int user) { return graph[user].IsLayer() || feeds_layer_[user]; });
  }
}

void Flow::Follow(int id) {
  const Node& node = graph_[id];
  Run& run = runs_[id];
  int branches = 0;
  for (const int input : node.inputs) {
    latest_[id] = std::max(latest_[id], latest_[input]);
    if (!learned_[input]) continue;
    // Concatenation is a shortcut for the shallower of its inputs.
    const bool longer = runs_[input].length > run.length;
    if (branches++ == 0 || longer != (node.op == Op::kBlend)) run = runs_[input];
  }
  learned_[id] = branches > 0 || node.IsLayer();
  run.may_hold_norms |= node.role == Role::kFoldedLayer;
  const int site = site_of_[id];
  if (site == kNone) {
    shortcut_[id] = FindShortcut(id);
    if (IsNorm(id) || shortcut_[id] != kNone || (node.op == Op::kAdd && branches == 2)) run = {};
  } else if (sites_[site].output == id && IsGate(site)) {
    run = {};
    latest_[id] = kNone;
  } else if (sites_[site].output == id) {
    if (run.length++ == 0) run.first = site;
    latest_[id] = site;
    learned_[id] = true;
  }
}

bool Flow::IsGate(int site) const {
  const int next = Next(sites_[site].output);
  return Squashes(sites_[site]) && next != kNone && graph_[next].op == Op::kMul &&
         !graph_.AsLine(next);
}

bool Flow::IsHead(int site) const {
  return Squashes(sites_[site]) && !feeds_layer_[sites_[site].output];
}

int Flow::FindShortcut(int id) const {
  const Node& node = graph_[id];
  if (node.op != Op::kAdd || graph_.AsLine(id)) return kNone;
  const auto [start, end] = std::minmax(node.inputs[0], node.inputs[1]);
  return IsBranchOf(end, start) ? start : kNone;
}

// The search is bounded, to keep the analysis linear. A block is far smaller.
bool Flow::IsBranchOf(int end, int start) const {
  constexpr int kMostNodes = 400;
  std::set<int, std::greater<>> pending{end};
  bool has_layer = false;
  for (int visits = 0; !pending.empty() && visits < kMostNodes; ++visits) {
    const int id = pending.extract(pending.begin()).value();
    if (id == start) return has_layer;
    has_layer |= graph_[id].IsLayer();
    for (const int input : graph_[id].inputs) {
      if (input >= start) pending.insert(input);
    }
  }
  return false;
}

int Flow::LayerBefore(int site) const {
  int id = sites_[site].input;
  for (int step = 0; step < kMostSteps && id != kNone; ++step, id = graph_.Variable(id)) {
    const Node& node = graph_[id];
    if (node.IsLayer()) return id;
    if (node.op == Op::kMove || !(Passes(node) || IsNorm(id) || graph_.AsLine(id))) break;
  }
  return kNone;
}

// One that is written by hand divides by something made from a reduction, with no layer between.
bool Flow::IsNorm(int id) const {
  const Node& node = graph_[id];
  if (node.role == Role::kChannelNorm || node.role == Role::kFeatureNorm) return true;
  if ((node.op != Op::kMul && node.op != Op::kDiv) || graph_.AsLine(id)) return false;
  int factor = std::max(node.inputs[0], node.inputs[1]);
  for (int step = 0; step < kMostSteps / 2 && factor != kNone; ++step) {
    if (graph_[factor].role == Role::kReduction) return true;
    if (graph_[factor].IsLayer() || site_of_[factor] != kNone) break;
    factor = graph_.Variable(factor);
  }
  return false;
}

int Flow::Next(int id) const {
  for (int step = 0; step < kMostSteps && (id = graph_.OnlyUser(id)) != kNone; ++step) {
    const Node& node = graph_[id];
    const bool is_pool = node.op == Op::kBlend && node.inputs.size() == 1;
    if (!Passes(node) && !is_pool && !node.label.empty()) return id;
  }
  return kNone;
}

}  // namespace selfgate::graph
