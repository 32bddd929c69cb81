#include "graph/guards.h"

#include <array>
#include <cmath>

#include "api/elementwise.h"
#include "graph/swaps.h"
#include "math/activations.h"

namespace selfgate::graph {
namespace {

bool IsBound(Op op) { return op == Op::kMin || op == Op::kMax; }

bool IsClamp(int kind) { return kind == SELFGATE_HARDSIGMOID || kind == SELFGATE_RELU6; }

template <class Test>
bool HasConstant(const Graph& graph, int id, size_t channel, Test test) {
  return std::ranges::any_of(graph[id].inputs, [&](int input) {
    return graph.IsConstant(input) && test(graph[input].constant[channel]);
  });
}

// No activation adds or compares with a number that just misses a whole one, as 1e-12 and
// 1 - 1e-7 do.
bool HasEpsilon(const Graph& graph, const Region& region, size_t channel, double tolerance) {
  const auto just_misses = [&](double value) {
    const double whole = std::round(value);
    return value != whole && std::abs(whole) <= 8 &&
           std::abs(value - whole) <= 4 * tolerance * std::max(1.0, std::abs(whole));
  };
  return std::ranges::any_of(region.nodes(), [&](int id) {
    const Op op = graph[id].op;
    return (op == Op::kAdd || op == Op::kSub || IsBound(op) || op >= Op::kLess) &&
           HasConstant(graph, id, channel, just_misses);
  });
}

// A bound on the result may cut a sliver off the dip, between any two probes.
bool EndsInBound(const Graph& graph, const Region& region, size_t channel) {
  const auto cuts = [](double bound) { return std::isfinite(bound) && bound != 0; };
  for (int id = region.nodes().back(); id != region.input() && IsBound(graph[id].op);
       id = graph.Variable(id)) {
    if (HasConstant(graph, id, channel, cuts)) return true;
  }
  return false;
}

double ValueOf(const Fit& fit, double x) {
  double y = fit.a * x + fit.b;
  EvaluateValues(fit.f, {&y, 1}, &y);
  return fit.c * y + fit.d;
}

// Either in f64 or as the model rounds: 6 times the f32 nearest to 1/6 is 1 only in f32.
bool Gives(const Region& region, size_t channel, double x, double wanted) {
  // The second term is for a tail that has not quite arrived at 0.
  const double allowed = std::abs(wanted) * (std::abs(wanted) < 1e-20 ? 1 : 1e-14);
  return std::ranges::any_of(std::array{false, true}, [&](bool rounds) {
    return std::abs(region(std::array{x}, channel, rounds)[0] - wanted) <= allowed;
  });
}

// A flat tail is a bound, and has to lie at the same level.
Likeness OfTail(const Region& region, size_t channel, const Fit& fit, double side) {
  const double level = ValueOf(fit, side * 0x1p60);
  if (level != ValueOf(fit, side * 0x1p61)) return Likeness::kExact;
  for (const double far : {0x1p24, 0x1p9, 0x1p8, 0x1p6}) {
    const double x = side * far;
    if (!std::isfinite(region(std::array{x}, channel)[0])) continue;  // Its exp has overflowed.
    if (Gives(region, channel, x, ValueOf(fit, x))) break;
    // A clamp's top may be off because its scale was typed as 0.166667.
    return level != 0 && IsClamp(fit.f.kind) ? Likeness::kNear : Likeness::kGuarded;
  }
  return Likeness::kExact;
}

// Where(x > 0, x, 0) turns NaN into 0, and a clamp before a gate saves a mask's -∞ from ∞ · 0.
bool AbsorbsNonFinite(const Graph& graph, const Region& region, size_t channel, const Fit& fit) {
  const std::vector<double> y =
      region(std::array<double, 2>{NAN, -std::copysign(HUGE_VAL, fit.a)}, channel);
  const bool is_one_op = std::ranges::any_of(region.nodes(), [&](int id) {
    return graph[id].op == Op::kActivation && IsSelfGated(graph[id].activation);
  });
  return !std::isnan(y[0]) || (std::isfinite(y[1]) && !is_one_op && IsSelfGated(fit.f));
}

bool IsSingularIn(const Graph& graph, int user, int id) {
  const Node& node = graph[user];
  if (node.op == Op::kPow && graph.IsConstant(node.inputs[1])) {
    return std::ranges::any_of(graph[node.inputs[1]].constant.values, [](double power) {
      return power < 1 || power != std::round(power);
    });
  }
  return node.op == Op::kPow || node.op == Op::kSqrt || node.op == Op::kReciprocal ||
         node.op == Op::kLog || node.op == Op::kLog1p ||
         (node.op == Op::kDiv && node.inputs[1] == id);
}

// The exposure that a node gives its inputs, by its own.
Exposure Through(const Graph& graph, int id, Exposure own) {
  const Node& node = graph[id];
  if (node.op == Op::kNorm) return Exposure::kAbsorbed;
  if (node.op == Op::kLinear) return own == Exposure::kMagnified ? own : Exposure::kAbsorbed;
  // An op that gives a shape or an index has no epsilon.
  if (node.op == Op::kOpaque)
    return node.epsilon > 0 ? std::max(own, Exposure::kSeen) : Exposure::kSeen;
  const bool keeps_small_values =
      graph.AsLine(id) || node.op == Op::kMove || IsBound(node.op) || node.op == Op::kAbs ||
      node.op == Op::kBlend ||
      (node.op == Op::kActivation && !math::Activations::kSmooth[node.activation.kind]);
  return keeps_small_values || own == Exposure::kStepped ? own : std::min(own, Exposure::kSeen);
}

}  // namespace

Likeness LikenessOf(const Graph& graph, const Region& region, size_t channel, const Fit& fit,
                    double tolerance) {
  if (HasEpsilon(graph, region, channel, tolerance) ||
      (!IsClamp(fit.f.kind) && EndsInBound(graph, region, channel)) ||
      (ValueOf(fit, 0) == 0 && !Gives(region, channel, 0, 0))) {
    return Likeness::kGuarded;
  }
  return std::min(
      {OfTail(region, channel, fit, -1), OfTail(region, channel, fit, 1),
       AbsorbsNonFinite(graph, region, channel, fit) ? Likeness::kNear : Likeness::kExact});
}

std::vector<Exposure> ExposuresOf(const Graph& graph, std::span<const Site> sites) {
  std::vector<bool> in_site(graph.size());
  for (const Site& site : sites) {
    for (const int id : site.nodes) in_site[id] = true;
  }
  std::vector<Exposure> exposures(graph.size());
  for (int id = graph.size(); id-- > 0;) {
    Exposure& exposure = exposures[id];
    if (graph[id].escapes) exposure = Exposure::kSeen;
    for (const int user : graph[id].users) {
      const Op op = graph[user].op;
      const bool compares = (op == Op::kLess || op == Op::kLessEqual) && !in_site[user];
      const bool steps = op == Op::kStep || op == Op::kRound || compares;
      exposure =
          std::max({exposure, steps ? Exposure::kStepped : Through(graph, user, exposures[user]),
                    IsSingularIn(graph, user, id) ? Exposure::kMagnified : exposure});
    }
  }
  return exposures;
}

}  // namespace selfgate::graph
