#include "graph/region.h"

#include <cmath>

namespace selfgate::graph {
namespace {

double Rounded(double value, double epsilon) {
  if (epsilon == 0) return value;
  int exponent = 0;
  const double fraction = std::frexp(value, &exponent);
  return std::ldexp(std::nearbyint(2 * fraction / epsilon) * epsilon / 2, exponent);
}

}  // namespace

std::optional<Region> Region::Between(const Graph& graph, int input, std::vector<int> factors) {
  constexpr size_t kMostNodes = 24;
  Region region(graph, input);
  std::vector<int>& nodes = region.nodes_;
  const auto visit = [&](int id) {
    if (id != input && std::ranges::find(nodes, id) == nodes.end()) nodes.push_back(id);
  };
  std::ranges::for_each(factors, visit);
  const PerChannel* widest = nullptr;
  bool moves = false;
  for (size_t next = 0; next < nodes.size(); ++next) {
    if (nodes.size() > kMostNodes) return std::nullopt;
    const Node& node = graph[nodes[next]];
    moves |= node.op == Op::kMove;
    for (const int id : node.inputs) {
      if (!graph.IsConstant(id)) {
        visit(id);
      } else if (!graph[id].constant.IsScalar()) {
        if (widest != nullptr && !widest->Matches(graph[id].constant)) return std::nullopt;
        widest = &graph[id].constant;
      }
    }
  }
  if (widest != nullptr) {
    if (moves) return std::nullopt;
    region.channels_ = widest->values.size();
    region.axis_ = widest->axis;
  }
  std::ranges::sort(nodes);
  region.factors_ = std::move(factors);
  return region;
}

size_t Region::RowOf(int id) const {
  return id == input_ ? 0 : std::ranges::lower_bound(nodes_, id) - nodes_.begin() + 1;
}

std::vector<double> Region::operator()(std::span<const double> x, size_t channel,
                                       bool rounds) const {
  const size_t count = x.size();
  std::vector<double> table((nodes_.size() + 4) * count);  // The last three rows are for constants.
  const auto row = [&](size_t index) { return table.data() + index * count; };
  std::ranges::copy(x, row(0));
  for (const int id : nodes_) {
    const Node& node = (*graph_)[id];
    const double* operands[3] = {};
    for (size_t k = 0; k < node.inputs.size(); ++k) {
      const int source = node.inputs[k];
      const bool constant = graph_->IsConstant(source);
      double* values = row(constant ? nodes_.size() + 1 + k : RowOf(source));
      if (constant) std::fill_n(values, count, (*graph_)[source].constant[channel]);
      operands[k] = values;
    }
    Evaluate(node, operands, row(RowOf(id)), count);
    for (double& y : std::span(row(RowOf(id)), rounds ? count : 0)) y = Rounded(y, node.epsilon);
  }
  std::vector<double> product(count, 1);
  for (const int factor : factors_) {
    std::ranges::transform(product, std::span(row(RowOf(factor)), count), product.begin(),
                           std::multiplies<>());
  }
  return product;
}

std::vector<double> Region::Constants(size_t channel) const {
  std::vector<double> constants;
  for (const int id : nodes_) {
    for (const int source : (*graph_)[id].inputs) {
      if (graph_->IsConstant(source)) constants.push_back((*graph_)[source].constant[channel]);
    }
  }
  return constants;
}

std::string Region::Signature(size_t channel) const {
  std::string bytes;
  const auto append = [&](double number) {
    bytes.append(reinterpret_cast<const char*>(&number), sizeof number);
  };
  append((*graph_)[nodes_.back()].epsilon);
  for (const int id : nodes_) {
    const Node& node = (*graph_)[id];
    bytes += static_cast<char>(node.op);
    if (node.op == Op::kActivation) {
      bytes += static_cast<char>(node.activation.kind);
      std::ranges::for_each(node.activation.parameters, append);
    }
    for (const int source : node.inputs) {
      bytes += graph_->IsConstant(source) ? 'k' : static_cast<char>(RowOf(source));
      if (graph_->IsConstant(source)) append((*graph_)[source].constant[channel]);
    }
  }
  for (const int factor : factors_) bytes += {'*', static_cast<char>(RowOf(factor))};
  return bytes;
}

}  // namespace selfgate::graph
