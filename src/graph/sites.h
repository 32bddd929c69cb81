// Finds every activation in a graph, however it is spelled, in time linear in the graph.
#pragma once

#include "graph/graph.h"

namespace selfgate::graph {

// output = after(activation(before(input))), then `moves`, then times each of `multipliers`.
struct Site {
  Activation activation{};
  PerChannel beta;  // Empty unless this is a Swish whose channels differ.
  Line before;
  Line after;
  int input = kNone;
  int output = kNone;
  std::vector<int> nodes;  // In order, ending with the output.
  std::vector<int> moves;
  std::vector<int> multipliers;  // From a product that was written in another order.
  double residual = 0;
  bool sealed = true;    // Only its output is used elsewhere.
  bool rounded = false;  // Quantization inside it makes it only nearly this function.
  bool exact = true;     // Any other spelling of it gives the same result, on NaN too.

  bool IsWrapped() const { return before.Steps() + after.Steps() > 0; }
};

// In the order of their outputs.
std::vector<Site> FindSites(const Graph& graph);

// Whether nothing but the site uses its input.
bool HasInputToItself(const Graph& graph, const Site& site);

// The framework's operations that make up a site.
std::vector<std::string> LabelsOf(const Graph& graph, const Site& site);

}  // namespace selfgate::graph
