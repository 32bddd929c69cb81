#include "graph/graph.h"

#include <cmath>

#include "api/elementwise.h"
#include "api/errors.h"

namespace selfgate::graph {
namespace {

size_t Arity(Op op) {
  switch (op) {
    case Op::kAdd:
    case Op::kSub:
    case Op::kMul:
    case Op::kDiv:
    case Op::kMin:
    case Op::kMax:
    case Op::kPow:
    case Op::kLess:
    case Op::kLessEqual:
      return 2;
    case Op::kWhere:
      return 3;
    default:
      return 1;
  }
}

void Check(const Node& node, int size) {
  for (const int input : node.inputs) {
    if (input < 0 || input >= size)
      Fail(SELFGATE_BAD_ARGUMENT, "node ", size, " uses node ", input);
  }
  const bool fits = node.op == Op::kOpaque || node.op == Op::kBlend || node.op == Op::kStep ||
                    (node.op == Op::kConstant ? !node.constant.values.empty() && node.inputs.empty()
                                              : node.inputs.size() == Arity(node.op));
  if (!fits)
    Fail(SELFGATE_BAD_ARGUMENT, "node ", size, " (", node.label, ") has the wrong operands");
}

bool AllFinite(const PerChannel& numbers) {
  return std::ranges::all_of(numbers.values, [](double x) { return std::isfinite(x); });
}

}  // namespace

int Graph::Add(Node node) {
  Check(node, size());
  if (node.IsElementwise()) {
    PerChannel widest{{0}};
    bool constant = true;
    for (const int input : node.inputs) {
      const PerChannel& values = nodes_[input].constant;
      constant &= IsConstant(input);
      if (!IsConstant(input)) continue;
      if (!widest.Matches(values)) node.op = Op::kOpaque;
      if (!values.IsScalar()) widest = values;
    }
    if (constant && node.op == Op::kMove && !widest.IsScalar()) node.op = Op::kOpaque;
    if (constant && node.op != Op::kOpaque) {
      for (size_t c = 0; c < widest.values.size(); ++c) {
        double operands[3] = {};
        for (size_t k = 0; k < node.inputs.size(); ++k)
          operands[k] = nodes_[node.inputs[k]].constant[c];
        const double* const pointers[] = {operands, operands + 1, operands + 2};
        Evaluate(node, pointers, &widest.values[c], 1);
      }
      node.op = Op::kConstant;
      node.constant = std::move(widest);
      node.inputs.clear();
    }
  }
  if (node.op == Op::kConstant && node.constant.IsScalar()) node.constant.axis = 0;
  for (const int input : node.inputs) {
    std::vector<int>& users = nodes_[input].users;
    if (users.empty() || users.back() != size()) users.push_back(size());
  }
  nodes_.push_back(std::move(node));
  return size() - 1;
}

void Graph::MarkEscaping(int id) { nodes_.at(id).escapes = true; }

void Graph::MarkUncertain(int id) { nodes_.at(id).uncertain = true; }

void Graph::Describe(int id, Role role, int channel_axis, bool is_half) {
  Node& node = nodes_.at(id);
  node.role = role;
  node.channel_axis = channel_axis;
  node.is_half = is_half;
}

void Graph::MakeLinear(int id, const Linear& linear) {
  Node& node = nodes_.at(id);
  node.op = Op::kLinear;
  node.linear = linear;
  Check(node, id);
}

int Graph::OnlyUser(int id) const {
  const Node& node = nodes_[id];
  return !node.escapes && node.users.size() == 1 ? node.users[0] : kNone;
}

int Graph::Variable(int id) const {
  for (const int input : nodes_[id].inputs) {
    if (!IsConstant(input)) return input;
  }
  return kNone;
}

std::optional<Line> Graph::AsLine(int id) const {
  const Node& node = nodes_[id];
  if (node.op == Op::kIdentity) return Line{};
  if (node.op == Op::kNeg) return Line{{{-1}}};
  if (node.op < Op::kAdd || node.op > Op::kDiv) return std::nullopt;
  const bool constant_first = IsConstant(node.inputs[0]);
  if (!constant_first && !IsConstant(node.inputs[1])) return std::nullopt;
  const PerChannel& k = nodes_[node.inputs[constant_first ? 0 : 1]].constant;
  Line line;
  if (node.op == Op::kAdd) {
    line.shift = k;
  } else if (node.op == Op::kMul) {
    line.scale = k;
  } else if (node.op == Op::kSub) {
    line = constant_first ? Line{{{-1}}, k} : Line{{{1}}, Combine({{0}}, k, std::minus<>())};
  } else if (constant_first) {
    return std::nullopt;
  } else {
    line.scale = Combine({{1}}, k, std::divides<>());
  }
  if (!AllFinite(line.scale) || !AllFinite(line.shift)) return std::nullopt;
  return line;
}

void Evaluate(const Node& node, std::span<const double* const> inputs, double* out, size_t count) {
  const auto unary = [&](auto f) { std::transform(inputs[0], inputs[0] + count, out, f); };
  const auto binary = [&](auto f) {
    std::transform(inputs[0], inputs[0] + count, inputs[1], out, f);
  };
  switch (node.op) {
    case Op::kActivation:
      return EvaluateValues(node.activation, {inputs[0], count}, out);
    case Op::kAdd:
      return binary(std::plus<>());
    case Op::kSub:
      return binary(std::minus<>());
    case Op::kMul:
      return binary(std::multiplies<>());
    case Op::kDiv:
      return binary(std::divides<>());
    case Op::kLess:
      return binary(std::less<>());
    case Op::kLessEqual:
      return binary(std::less_equal<>());
    case Op::kMin:
      return binary([](double a, double b) { return a < b || std::isnan(a) ? a : b; });
    case Op::kMax:
      return binary([](double a, double b) { return a > b || std::isnan(a) ? a : b; });
    case Op::kPow:
      return binary([](double a, double b) { return std::pow(a, b); });
    case Op::kNeg:
      return unary(std::negate<>());
    case Op::kAbs:
      return unary([](double x) { return std::abs(x); });
    case Op::kSqrt:
      return unary([](double x) { return std::sqrt(x); });
    case Op::kReciprocal:
      return unary([](double x) { return 1 / x; });
    case Op::kExp:
      return unary([](double x) { return std::exp(x); });
    case Op::kLog:
      return unary([](double x) { return std::log(x); });
    case Op::kLog1p:
      return unary([](double x) { return std::log1p(x); });
    case Op::kErf:
      return unary([](double x) { return std::erf(x); });
    case Op::kErfc:
      return unary([](double x) { return std::erfc(x); });
    case Op::kWhere:
      for (size_t i = 0; i < count; ++i) out[i] = inputs[inputs[0][i] != 0 ? 1 : 2][i];
      return;
    default:
      return unary(std::identity());
  }
}

}  // namespace selfgate::graph
