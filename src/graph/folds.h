// Moves scales and shifts into the weights of neighbouring linear layers, where that is exact.
#pragma once

#include <functional>

#include "graph/target.h"

namespace selfgate::graph {

// A run of scales and shifts from `input` to `output`, shared out anew.
struct Fold {
  int input = kNone;
  int output = kNone;
  int removed = 0;     // How many of the framework's operations it replaces.
  Line into_producer;  // For the weights that make `input`.
  Line left;           // Stays in the graph.
  Line into_consumers;
  std::vector<int> consumers;
  bool left_as_norm = false;
  int64_t channels = 0;  // Of that norm.
};

// For a layer's node, the largest norm of the weights of one output.
using GainOf = std::function<double(int)>;

std::vector<Fold> PlanFolds(const Graph& graph, std::span<const Site> sites, const Target& target,
                            const GainOf& gain_of);

// `sum` is x + x · gate. As x · (gate + 1) it passes over x once, and a gate is usually small.
struct ResidualGate {
  int sum;
  int x;
  int gate;
};

std::vector<ResidualGate> FindResidualGates(const Graph& graph, std::span<const Site> sites);

}  // namespace selfgate::graph
