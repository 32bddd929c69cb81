// Rules on how an activation is written.
#include <array>

#include "doctor/rules.h"
#include "graph/region.h"

namespace selfgate::doctor {
namespace {

using graph::kNone;
using graph::Op;
using graph::Region;

// x times a sigmoid of some function of x, which was not recognised as any one activation.
std::optional<Region> SelfGateOf(const graph::Flow& flow, int site) {
  constexpr int kMostSteps = 6;
  const graph::Graph& graph = flow.graph();
  const graph::Site& own = flow.sites()[site];
  const int product = graph.OnlyUser(own.output);
  if (own.activation.kind != SELFGATE_SIGMOID || product == kNone || graph[product].op != Op::kMul)
    return std::nullopt;
  const int x = graph[product].inputs[graph[product].inputs[0] == own.output ? 1 : 0];
  int id = own.input;
  for (int step = 0; step < kMostSteps && id != x; ++step, id = graph.Variable(id)) {
    const auto is_variable = [&](int input) { return !graph.IsConstant(input); };
    if (!graph[id].IsElementwise() || std::ranges::count_if(graph[id].inputs, is_variable) != 1)
      return std::nullopt;
  }
  return id == x ? Region::Between(graph, x, {product}) : std::nullopt;
}

// A β of 0, or one near it, leaves a straight line, which is no site of its own.
std::vector<double> BetasOf(const graph::Flow& flow, int site) {
  const graph::Site& own = flow.sites()[site];
  if (!own.beta.values.empty()) return own.beta.values;
  if (own.activation.kind == SELFGATE_SWISH) return {own.activation.parameters[0]};
  const std::optional<graph::Line> line = flow.graph().AsLine(own.input);
  if (line && line->shift.AllEqual(0) && SelfGateOf(flow, site)) return line->scale.values;
  return {};
}

// The slope of a hard sigmoid, alone or inside a Hard-Swish. NaN for other sites.
double HardSlopeOf(const graph::Site& site) {
  if (site.activation.kind == SELFGATE_HARDSIGMOID) return site.activation.parameters[0];
  const bool plain = site.before.scale.IsScalar() && site.before.shift.AllEqual(0);
  return site.activation.kind == SELFGATE_HARDSWISH && plain ? site.before.scale[0] / 6 : NAN;
}

}  // namespace

void CheckBeta(const Examination& seen, Findings& found) {
  constexpr double kCollapsed = 0.05;
  for (int site = 0; site < seen.site_count(); ++site) {
    const std::vector<double> betas = BetasOf(seen.flow, site);
    const auto negative = std::ranges::count_if(betas, [](double b) { return b <= -kCollapsed; });
    const auto low = std::ranges::count_if(betas, [](double b) { return b < kCollapsed; });
    if (low == 0) continue;
    const std::string where = betas.size() > 1 ? Concat(" in ", negative > 0 ? negative : low,
                                                        " of ", betas.size(), " channels, down to ")
                                               : ", at ";
    found.push_back(
        {"beta", seen.SiteName(site),
         Concat("β has ", negative > 0 ? "gone negative" : "collapsed", where,
                Short(std::ranges::min(betas)),
                negative > 0 ? ", so it passes negative inputs and blocks positive ones."
                             : ", so the activation is nearly the straight line x/2."),
         "Leave β out of weight decay and lower its learning rate, or fix it at 1."});
  }
}

void CheckClampedSigmoid(const Examination& seen, Findings& found) {
  constexpr double kLeastLeak = 1e-4;
  for (int site = 0; site < seen.site_count(); ++site) {
    const std::optional<Region> region = SelfGateOf(seen.flow, site);
    if (!region || !BetasOf(seen.flow, site).empty()) continue;
    const std::vector<double> y = (*region)(std::array{-kLargestHalf, -kLargestHalf / 2}, 0);
    const double leak = y[0] / -kLargestHalf;
    if (!(y[0] < -kLeastLeak && leak < 0.25 && std::abs(y[0] / y[1] - 2) < 1e-6)) continue;
    found.push_back(
        {"unsafe-spelling", seen.SiteName(site),
         Concat("The sigmoid is clamped, so the negative tail is ", Short(leak),
                "·x and not 0: ", Short(y[0]), " at ", Short(-kLargestHalf), '.'),
         "Remove the clamp, and use SiLU itself. No finite input makes it NaN, so a NaN that "
         "prompted the clamp comes from upstream."});
  }
}

void CheckHardswishOverflow(const Examination& seen, Findings& found) {
  constexpr double kHeadroom = 2;
  const graph::Graph& graph = seen.flow.graph();
  for (int site = 0; site < seen.site_count(); ++site) {
    const graph::Site& own = seen.flow.sites()[site];
    if (own.activation.kind != SELFGATE_HARDSWISH || !own.multipliers.empty()) continue;
    const auto at_the_end = [&](int id) {
      const std::optional<Region> region = Region::Between(graph, own.input, {id});
      return region ? std::abs((*region)(std::array{kLargestHalf}, 0)[0]) : 0;
    };
    double growth = 1;
    for (const int id : own.nodes) growth = std::max(growth, at_the_end(id) / kLargestHalf);
    if (growth < kHeadroom || at_the_end(own.output) > kHeadroom * kLargestHalf) continue;
    const double limit = 65520 / growth;  // From here, f16 rounds to infinity.
    const Summary input = seen.InputOf(site).Total();
    found.push_back(
        {"unsafe-spelling", seen.SiteName(site),
         Concat("This Hard-Swish multiplies before it divides, so in f16 it overflows from x = ",
                Short(limit), '.', input.count == 0 ? "" : " Its input reaches ",
                input.count == 0 ? "" : Short(input.high) + '.'),
         "Use the framework's Hard-Swish, or divide first: x * (relu6(x + 3) / 6). `selfgate "
         "optimize` rewrites it.",
         graph[own.output].is_half || input.high > limit / kHeadroom});
  }
}

// Squeeze-excite blocks come whole from libraries that differ, and are trained with their slopes.
void CheckHardSlopes(const Examination& seen, Findings& found) {
  std::vector<int> fifths, sixths;
  for (int site = 0; site < seen.site_count(); ++site) {
    const double slope = HardSlopeOf(seen.flow.sites()[site]);
    if (std::abs(slope * 5 - 1) < 0.01) fifths.push_back(site);
    if (std::abs(slope * 6 - 1) < 0.01) sixths.push_back(site);
  }
  if (fifths.empty() || sixths.empty()) return;
  const auto odd = std::ranges::find_if(fifths, [&](int site) { return !seen.IsPooled(site); });
  found.push_back(
      {"unsafe-spelling", seen.SiteName(odd == fifths.end() ? fifths[0] : *odd),
       Concat("Hard sigmoids of two slopes are mixed: ", fifths.size(), " of 0.2, as here, and ",
              sixths.size(), " of 1/6, as at '", seen.SiteName(sixths[0]),
              "'. They differ by up to 0.083."),
       "Check which slope the model was trained with. ONNX, Keras 2 and ncnn default to 0.2, and "
       "PyTorch and Keras 3 use 1/6.",
       odd != fifths.end()});
}

void CheckTarget(const Examination& seen, Findings& found) {
  if (!seen.target) return;
  for (int site = 0; site < seen.site_count(); ++site) {
    const graph::Site& own = seen.flow.sites()[site];
    const int best = seen.target->Best(own.activation, !own.beta.values.empty(), INT32_MAX);
    std::string lacking;
    if (seen.target_reads_labels) {
      for (const std::string& op : seen.target->Lacking(seen.flow.graph(), own))
        lacking += (lacking.empty() ? "" : ", ") + op;
    } else if (best == kNone || seen.target->spellings[best].ops.size() > 3) {
      lacking = "an op for " + Spell(own.activation);
    }
    if (lacking.empty()) continue;
    found.push_back(
        {"target", seen.SiteName(site), Concat(seen.target_name, " lacks ", lacking, '.'),
         best == kNone ? "Change it with `selfgate swap` to an activation that the target has."
                       : Concat("`selfgate optimize --target ", seen.target_name,
                                "` writes the same function in ops that it has.")});
  }
}

}  // namespace selfgate::doctor
