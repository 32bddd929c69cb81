#include "graph/integers.h"

namespace selfgate::graph {

std::vector<int> PlanIntegerRuns(const Graph& graph, std::span<const Site> sites,
                                 const std::set<std::string>& ops,
                                 const std::set<int>& split_kinds) {
  std::vector<bool> whole(graph.size());
  std::vector<int> resumes(graph.size(), kNone);  // For a float site's output, its input.
  for (const Site& site : sites) {
    const std::vector<std::string> labels = LabelsOf(graph, site);
    const bool runs_in_integers =
        (labels.size() == 1 || split_kinds.contains(site.activation.kind)) &&
        std::ranges::all_of(labels, [&](const std::string& op) { return ops.contains(op); });
    for (const int id : site.nodes) whole[id] = !runs_in_integers;
    if (!runs_in_integers) resumes[site.output] = site.input;
  }
  std::vector<int> runs(graph.size(), kNone);
  const auto run_after = [&](int id) { return runs[resumes[id] == kNone ? id : resumes[id]]; };
  for (int id = 0; id < graph.size(); ++id) {
    const Node& node = graph[id];
    if (node.op == Op::kLinear) runs[id] = id;
    // A scale or shift after a float site stays with it, so that the value is rounded only once.
    if (!whole[id] && graph.AsLine(id) && resumes[graph.Variable(id)] != kNone) {
      resumes[id] = resumes[graph.Variable(id)];
      continue;
    }
    if (node.op == Op::kLinear || whole[id] || !(node.label.empty() || ops.contains(node.label)))
      continue;
    bool integer = true;
    for (const int input : node.inputs) {
      if (graph.IsConstant(input)) continue;
      integer &= run_after(input) != kNone;
      runs[id] = std::max(runs[id], run_after(input));
    }
    if (!integer) runs[id] = kNone;
  }
  return runs;
}

}  // namespace selfgate::graph
