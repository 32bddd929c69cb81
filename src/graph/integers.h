// Which operations run in integers when a model is quantized.
#pragma once

#include <set>

#include "graph/sites.h"

namespace selfgate::graph {

// For each node, the layer whose run of integer operations it belongs to, or kNone if it stays in
// float. Past a layer, operations stay in integers for as long as all their inputs are, and `ops`
// has them. An activation of several operations does so only if its kind is in `split_kinds`.
std::vector<int> PlanIntegerRuns(const Graph& graph, std::span<const Site> sites,
                                 const std::set<std::string>& ops,
                                 const std::set<int>& split_kinds);

}  // namespace selfgate::graph
