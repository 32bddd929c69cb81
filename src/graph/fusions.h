// Which kernel can run each site of an eager framework's model, and when that pays.
#pragma once

#include "graph/sites.h"

namespace selfgate::graph {

struct Fusion {
  int norm = kNone;                 // A batch norm that only this site uses.
  int up = kNone;                   // What the site's value is multiplied by, and by nothing else.
  int output = kNone;               // The last node that the kernel stands for.
  std::string obstacle;             // Why the site has to stay as it is, if it does.
  int64_t least_elements = 0;       // Below this, the call costs more than the kernel saves.
  int64_t least_for_inference = 0;  // The same without a backward pass to gain on.
};

std::vector<Fusion> PlanFusions(const Graph& graph, std::span<const Site> sites);

}  // namespace selfgate::graph
