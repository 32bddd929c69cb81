#include "graph/folds.h"

#include <cmath>

#include "graph/guards.h"

namespace selfgate::graph {
namespace {

constexpr int kImageChannelAxis = -3;

bool LiesAlong(const Line& line, int axis, int64_t channels) {
  const PerChannel& widest = line.Widest();
  return axis != 0 &&
         (widest.IsScalar() || (widest.axis == axis && std::ssize(widest.values) == channels));
}

// Far from overflow and underflow in the weights, and safe to divide by.
bool IsModerate(const PerChannel& scale, double least) {
  return std::ranges::all_of(scale.values,
                             [&](double s) { return std::abs(s) >= least && std::abs(s) < 1e12; });
}

double Largest(const PerChannel& numbers) {
  return std::abs(std::ranges::max(numbers.values, {}, [](double x) { return std::abs(x); }));
}

// (x - m) / s is exact where x is near m. As x / s - m / s it is off by the rounding of m / s.
bool Cancels(double shift, double epsilon) {
  constexpr double kMostError = 0x1p-15;  // Of a result that is about 1.
  return !(shift * epsilon <= kMostError);
}

// Whether the steps, each of which feeds the next, do something that one line would not.
bool NeedsItsSteps(const Graph& graph, std::span<const int> steps, Exposure exposure) {
  constexpr double kLargestEpsilon = 1e-3;
  if (exposure == Exposure::kStepped) return true;
  Line rest;  // From the current step's output to the end.
  for (size_t k = steps.size(); k-- > 0;) {
    const Line step = graph.AsLine(steps[k]).value_or(Line{});
    const double shift = Largest(step.shift);
    const bool is_guard =
        exposure == Exposure::kMagnified ||
        (exposure == Exposure::kSeen && shift <= kLargestEpsilon && !graph[steps[k]].IsInner());
    const double reach = Largest(Combine(step.shift, rest.scale, std::multiplies<>()));
    if ((shift > 0 && is_guard) || Cancels(reach, graph[steps[k]].epsilon)) return true;
    rest = step.Then(rest).value_or(Line{});
  }
  return !IsModerate(rest.scale, 0);
}

bool GiveToProducer(const Graph& graph, Fold& fold) {
  const Node& producer = graph[fold.input];
  if (producer.op != Op::kLinear || graph.OnlyUser(fold.input) == kNone ||
      !LiesAlong(fold.left, producer.linear.output_axis, producer.linear.outputs) ||
      !IsModerate(fold.left.scale, 0)) {
    return false;
  }
  std::swap(fold.into_producer, fold.left);
  if (!producer.linear.can_have_bias) std::swap(fold.into_producer.shift, fold.left.shift);
  return true;
}

// A padded layer sees zeros at its borders and not the shift, so it can take only the scale.
void GiveToConsumers(const Graph& graph, const GainOf& gain_of, Fold& fold) {
  const Node& end = graph[fold.output];
  const auto takes_scale = [&](int id) {
    return graph[id].op == Op::kLinear &&
           LiesAlong(fold.left, graph[id].linear.input_axis, graph[id].linear.inputs);
  };
  const auto takes_shift = [&](int id) {
    const double shift = Largest(fold.into_consumers.shift);
    return !graph[id].linear.padded && graph[id].linear.can_have_bias &&
           (shift == 0 || !Cancels(shift * gain_of(id), end.epsilon));
  };
  if (end.escapes || end.users.empty() || !std::ranges::all_of(end.users, takes_scale) ||
      !IsModerate(fold.left.scale, 1e-12)) {
    return;
  }
  fold.consumers = end.users;
  std::swap(fold.into_consumers, fold.left);
  if (std::ranges::all_of(end.users, takes_shift)) return;
  fold.left.shift = Combine(std::exchange(fold.into_consumers.shift, {{0}}),
                            fold.into_consumers.scale, std::divides<>());
}

// The channels of each image that a convolution made, through the elementwise nodes after it.
std::vector<int64_t> ImageChannels(const Graph& graph) {
  std::vector<int64_t> channels(graph.size());
  for (int id = 0; id < graph.size(); ++id) {
    const Node& node = graph[id];
    if (node.op == Op::kLinear && node.linear.output_axis == kImageChannelAxis)
      channels[id] = node.linear.outputs;
    if (!node.IsElementwise() || node.op == Op::kMove) continue;
    channels[id] = channels[graph.Variable(id)];
    for (const int input : node.inputs) {
      if (!graph.IsConstant(input) && channels[input] != channels[id]) channels[id] = 0;
    }
  }
  return channels;
}

}  // namespace

std::vector<Fold> PlanFolds(const Graph& graph, std::span<const Site> sites, const Target& target,
                            const GainOf& gain_of) {
  const std::vector<Exposure> exposures = ExposuresOf(graph, sites);
  std::vector<bool> taken(graph.size());
  for (const Site& site : sites) {
    for (const int id : site.nodes) taken[id] = !site.IsWrapped();
  }
  const std::vector<int64_t> image_channels = ImageChannels(graph);
  std::vector<Fold> folds;
  for (int first = 0; first < graph.size(); ++first) {
    // Rounding folded weights to 16 bits would change the function.
    if (taken[first] || graph[first].epsilon > 1e-5 || !graph.AsLine(first)) continue;
    Fold fold;
    fold.input = graph.Variable(first);
    Line line;
    std::vector<int> steps;
    for (int id = first; id != kNone && !taken[id] && !graph[id].uncertain;
         id = graph.OnlyUser(id)) {
      const std::optional<Line> step = graph.AsLine(id);
      std::optional<Line> longer = step ? line.Then(*step) : std::nullopt;
      if (!longer) break;
      line = std::move(*longer);
      taken[id] = true;
      steps.push_back(id);
      if (graph[id].IsInner()) continue;
      fold.output = id;
      fold.left = line;
      ++fold.removed;
    }
    if (fold.output == kNone || graph[fold.input].IsInner()) continue;
    std::erase_if(steps, [&](int id) { return id > fold.output; });
    if (NeedsItsSteps(graph, steps, exposures[fold.output])) continue;
    if (!GiveToProducer(graph, fold)) GiveToConsumers(graph, gain_of, fold);
    fold.channels = image_channels[fold.input];
    fold.left_as_norm = target.lines_as_norm && fold.left.Steps() > 0 && fold.channels > 1 &&
                        LiesAlong(fold.left, kImageChannelAxis, fold.channels);
    const int remaining = fold.left_as_norm ? 1 : fold.left.Steps();
    const bool was_arithmetic = graph[first].label == graph[fold.output].label;
    const bool only_renames = fold.removed == 1 && graph[fold.output].op == Op::kIdentity;
    if (!only_renames && (remaining < fold.removed || (fold.left_as_norm && was_arithmetic))) {
      folds.push_back(std::move(fold));
    }
  }
  return folds;
}

std::vector<ResidualGate> FindResidualGates(const Graph& graph, std::span<const Site> sites) {
  const auto other = [&](int id, int input) {
    return graph[id].inputs[graph[id].inputs[0] == input ? 1 : 0];
  };
  std::vector<ResidualGate> gates;
  for (const Site& site : sites) {
    if (site.activation.kind != SELFGATE_SIGMOID && site.activation.kind != SELFGATE_HARDSIGMOID)
      continue;
    const int product = graph.OnlyUser(site.output);
    if (product == kNone || graph[product].op != Op::kMul) continue;
    const int x = other(product, site.output);
    const int sum = graph.OnlyUser(product);
    if (sum != kNone && graph[sum].op == Op::kAdd && other(sum, product) == x &&
        !graph.IsConstant(x) && x != site.output && graph[sum].epsilon < 1e-5) {
      gates.push_back({sum, x, site.output});
    }
  }
  return gates;
}

}  // namespace selfgate::graph
