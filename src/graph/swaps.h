// Which sites a swap changes, and which layers can make up for it.
#pragma once

#include "graph/sites.h"

namespace selfgate::graph {

// x times a gate of x: what a swap changes by default.
bool IsSelfGated(const Activation& f);

// MobileNetV3's placement keeps its better activation in the first site and the last 60%.
bool IsLate(size_t position, size_t count);

struct SiteRepair {
  int producer = kNone;        // The layer that can take a and b of c f(a x + b) + d.
  std::vector<int> consumers;  // The layers that take c and d, if only layers use the site.
  bool can_shift_input = false;
  double shift_penalty = 0;  // The share of uses that see 0 in place of d.
};

struct RepairPlan {
  std::vector<SiteRepair> sites;
  std::vector<int> refits;  // Every layer that a swapped site affects, in order.
};

RepairPlan PlanRepair(const Graph& graph, std::span<const Site> swapped);

}  // namespace selfgate::graph
