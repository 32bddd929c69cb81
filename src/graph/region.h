// Elementwise nodes that depend on one variable, and so are a function of one number.
#pragma once

#include "graph/graph.h"

namespace selfgate::graph {

class Region {
 public:
  // The product of `factors` as a function of `input`, which every path to them passes through.
  // Nothing if that takes too many nodes for an activation, or its channels don't line up.
  static std::optional<Region> Between(const Graph& graph, int input, std::vector<int> factors);

  int input() const { return input_; }
  const std::vector<int>& nodes() const { return nodes_; }  // In order, without the constants.
  size_t channels() const { return channels_; }
  int axis() const { return axis_; }

  // In f64, or with `rounds` to each node's own precision.
  std::vector<double> operator()(std::span<const double> x, size_t channel,
                                 bool rounds = false) const;
  std::vector<double> Constants(size_t channel) const;

  // Equal for two regions that compute the same thing the same way.
  std::string Signature(size_t channel) const;

 private:
  Region(const Graph& graph, int input) : graph_(&graph), input_(input) {}
  size_t RowOf(int id) const;

  const Graph* graph_;
  int input_;
  std::vector<int> factors_;
  std::vector<int> nodes_;
  size_t channels_ = 1;
  int axis_ = 0;
};

}  // namespace selfgate::graph
