#include "graph/sites.h"

#include <cmath>
#include <map>
#include <unordered_map>

#include "graph/guards.h"

namespace selfgate::graph {
namespace {

// For each node, the nearest earlier one that it is an elementwise function of: its dominator.
class Sources {
 public:
  explicit Sources(const Graph& graph) : source_(graph.size(), kNone), frame_(graph.size()) {
    std::map<std::pair<int, int64_t>, int> frames;
    for (int id = 0; id < graph.size(); ++id) {
      const Node& node = graph[id];
      if (!node.IsElementwise()) continue;
      int source = graph.Variable(id);
      int frame = frame_[source];
      for (const int input : node.inputs) {
        if (!graph.IsConstant(input))
          source = frame_[input] == frame ? Shared(source, input) : kNone;
      }
      if (node.op == Op::kMove) {
        frame = frames.try_emplace({frame, node.permutation}, frames.size() + 1).first->second;
      }
      source_[id] = source;
      frame_[id] = frame;
    }
  }

  int operator[](int id) const { return source_[id]; }

  // The nearest node that both are a function of, if it is near enough for an activation.
  int Common(int a, int b) const { return frame_[a] == frame_[b] ? Shared(a, b) : kNone; }

 private:
  int Shared(int a, int b) const {
    for (int steps = 0; steps < 24 && a != kNone && b != kNone; ++steps) {
      if (a == b) return a;
      int& later = a > b ? a : b;
      later = source_[later];
    }
    return kNone;
  }

  std::vector<int> source_;
  std::vector<int> frame_;  // Equal where the elements have been moved alike.
};

// A slope of 1 means that the clamp's own scale has not been taken in yet.
bool IsBetterName(const Activation& wider, const Activation& narrower) {
  if (wider.kind != narrower.kind) return wider.kind != SELFGATE_SWISH;
  return wider.kind == SELFGATE_HARDSIGMOID && narrower.parameters[0] == 1;
}

class Finder {
 public:
  explicit Finder(const Graph& graph) : graph_(graph), sources_(graph), claimed_(graph.size()) {}

  // Backwards, so that SiLU is found before the sigmoid inside it.
  std::vector<Site> Run() {
    std::vector<Site> sites;
    for (int id = graph_.size(); id-- > 0;) {
      if (claimed_[id] || !graph_[id].IsElementwise() || KeepsShape(id)) continue;
      std::optional<Site> site = sources_[id] == kNone ? InProduct(id) : EndingAt(id);
      if (!site) continue;
      Claim(*site);
      sites.push_back(std::move(*site));
    }
    std::ranges::sort(sites, {}, &Site::output);
    return sites;
  }

 private:
  // Whether the node leaves a curve the same curve, up to scale and shift.
  bool KeepsShape(int id) const {
    return graph_[id].op == Op::kMove || graph_[id].op == Op::kRound || graph_.AsLine(id);
  }

  // Tries the largest region first: min(max(x, 0), 6) is one site.
  std::optional<Site> EndingAt(int output) {
    constexpr size_t kMostBendsInARow = 3;
    constexpr int kMostSteps = 12;
    std::vector<int> inputs;
    int id = output;
    for (int step = 0;
         step < kMostSteps && sources_[id] != kNone && inputs.size() < kMostBendsInARow; ++step) {
      if (!KeepsShape(id)) inputs.push_back(sources_[id]);
      id = sources_[id];
      if (graph_[id].escapes) break;
    }
    for (auto input = inputs.rbegin(); input != inputs.rend(); ++input) {
      if (auto site = Recognise(*input, {output}, output)) return site;
    }
    return std::nullopt;
  }

  // A product of several variables, such as (g · up) · sigmoid(g), may hide an activation.
  std::optional<Site> InProduct(int output) {
    constexpr size_t kMostFactors = 6;
    if (graph_[output].op != Op::kMul || graph_[output].IsInner()) return std::nullopt;
    std::vector<int> products{output};
    std::vector<int> factors;
    for (size_t next = 0; next < products.size(); ++next) {
      if (products.size() >= kMostFactors) return std::nullopt;
      for (const int input : graph_[products[next]].inputs) {
        const bool nested = graph_[input].op == Op::kMul && sources_[input] == kNone &&
                            graph_.OnlyUser(input) != kNone;
        (nested ? products : factors).push_back(input);
      }
    }
    for (size_t i = 0; i < factors.size(); ++i) {
      for (size_t j = 0; j < i; ++j) {
        const int input = sources_.Common(factors[i], factors[j]);
        auto site =
            input == kNone ? std::nullopt : Recognise(input, {factors[i], factors[j]}, kNone);
        if (!site || std::ranges::any_of(factors, [&](int id) { return graph_[id].IsInner(); }))
          continue;
        site->output = output;
        site->nodes.insert(site->nodes.end(), products.begin(), products.end());
        std::ranges::sort(site->nodes);
        factors.erase(factors.begin() + i);
        factors.erase(factors.begin() + j);
        site->multipliers = factors;
        return site;
      }
    }
    return std::nullopt;
  }

  std::optional<Site> Recognise(int input, const std::vector<int>& factors, int output) {
    const std::optional<Region> region = Region::Between(graph_, input, factors);
    if (!region || region->nodes().empty()) return std::nullopt;
    const double tolerance = ToleranceOf(graph_[region->nodes().back()].epsilon);
    std::vector<Fit> fits;
    for (size_t channel = 0; channel < region->channels(); ++channel) {
      const auto [known, added] = fits_.try_emplace(region->Signature(channel));
      if (added) {
        known->second = Match([&](std::span<const double> x) { return (*region)(x, channel); },
                              region->Constants(channel), tolerance);
      }
      const std::optional<Fit>& fit = known->second;
      if (!fit || (channel > 0 && fit->f.kind != fits[0].f.kind)) return std::nullopt;
      fits.push_back(*fit);
    }
    Site site;
    site.input = input;
    site.output = output;
    site.nodes = region->nodes();
    site.residual = std::ranges::max(fits, {}, &Fit::residual).residual;
    for (int id = factors[0]; id != input; id = graph_.Variable(id)) {
      if (graph_[id].op == Op::kMove) site.moves.insert(site.moves.begin(), id);
    }
    site.rounded =
        std::ranges::any_of(site.nodes, [&](int id) { return graph_[id].op == Op::kRound; });
    const bool named = fits.size() == 1 ? Widen(site, factors, fits[0], tolerance)
                                        : NameChannels(site, fits, region->axis(), tolerance);
    if (!named && !Wrap(site, fits, region->axis(), tolerance)) return std::nullopt;
    const Likeness likeness = LikenessOfSite(site, factors, tolerance);
    if (likeness == Likeness::kGuarded) return std::nullopt;
    site.exact = likeness == Likeness::kExact &&
                 std::ranges::none_of(site.nodes, [&](int id) { return graph_[id].uncertain; });
    return site;
  }

  // A site also has to begin and end on values that the framework has. One with no output yet is
  // the product of `factors`.
  Likeness LikenessOfSite(const Site& site, const std::vector<int>& factors, double tolerance) {
    const bool whole = site.output != kNone;
    if (graph_[site.input].IsInner() || (whole && graph_[site.output].IsInner()))
      return Likeness::kGuarded;
    const auto region =
        Region::Between(graph_, site.input, whole ? std::vector{site.output} : factors);
    if (!region) return Likeness::kGuarded;
    Likeness worst = Likeness::kExact;
    for (size_t c = 0; c < region->channels(); ++c) {
      const Fit fit{site.beta.values.empty() ? site.activation : swish(site.beta[c]),
                    site.before.scale[c], site.before.shift[c], site.after.scale[c],
                    site.after.shift[c]};
      const auto [known, added] = likenesses_.try_emplace({region->Signature(c), site.IsWrapped()});
      if (added) known->second = LikenessOf(graph_, *region, c, fit, tolerance);
      worst = std::min(worst, known->second);
    }
    return worst;
  }

  // Takes in the scalar steps around a site where that makes it a plain activation, or another one:
  // relu6(x + 3) / 6 is hardsigmoid.
  bool Widen(Site& site, const std::vector<int>& factors, const Fit& core, double tolerance) {
    constexpr size_t kMostSteps = 3;
    const auto is_step = [&](int id) {
      const std::optional<Line> line =
          id == kNone || claimed_[id] ? std::nullopt : graph_.AsLine(id);
      return line && line->IsScalar() ? line : std::nullopt;
    };
    std::optional<Activation> best;
    std::vector<int> best_before, best_after, before;
    Fit outer = core;
    for (int input = site.input;; input = graph_.Variable(input)) {
      Fit fit = outer;
      std::vector<int> after;
      for (int output = site.output;;) {
        const std::optional<Activation> f = Unwrapped(fit, tolerance);
        const auto is_plain = [&] {
          Site tried;
          std::tie(tried.activation, tried.input, tried.output) = std::tie(*f, input, output);
          return LikenessOfSite(tried, factors, tolerance) != Likeness::kGuarded;
        };
        if (f && (!best || IsBetterName(*f, *best)) && is_plain()) {
          std::tie(best, best_before, best_after) = std::tie(f, before, after);
        }
        output = output == kNone ? kNone : graph_.OnlyUser(output);
        const std::optional<Line> line = is_step(output);
        if (!line || after.size() == kMostSteps) break;
        after.push_back(output);
        fit.c *= line->scale[0];
        fit.d = fit.d * line->scale[0] + line->shift[0];
      }
      const std::optional<Line> line = is_step(input);
      if (!line || before.size() == kMostSteps ||
          !IsUsedOnlyBy(input, before.empty() ? site.nodes : before))
        break;
      before.push_back(input);
      outer.b += outer.a * line->shift[0];
      outer.a *= line->scale[0];
    }
    if (!best) return false;
    site.activation = *best;
    if (!best_before.empty()) site.input = graph_.Variable(best_before.back());
    if (!best_after.empty()) site.output = best_after.back();
    site.nodes.insert(site.nodes.begin(), best_before.rbegin(), best_before.rend());
    site.nodes.insert(site.nodes.end(), best_after.begin(), best_after.end());
    return true;
  }

  // Succeeds for a Swish with a β per channel, and where the channels turn out the same.
  static bool NameChannels(Site& site, const std::vector<Fit>& fits, int axis, double tolerance) {
    PerChannel beta{{}, axis};
    const std::optional<Activation> first = Unwrapped(fits[0], tolerance);
    bool same = true;
    for (const Fit& fit : fits) {
      const std::optional<Activation> f = Unwrapped(fit, tolerance);
      if (!f || !first) return false;
      same &= f->kind == first->kind && std::ranges::equal(f->parameters, first->parameters);
      beta.values.push_back(f->kind == SELFGATE_SWISH ? f->parameters[0] : 1);
    }
    if (!first || (!same && fits[0].f.kind != SELFGATE_SILU)) return false;
    site.activation = same ? *first : swish();
    if (!same) site.beta = beta;
    return true;
  }

  // A scaled or shifted curve is still a site. Straight pieces are then just a clamp or a maximum.
  static bool Wrap(Site& site, std::vector<Fit> fits, int axis, double tolerance) {
    const int kind = fits[0].f.kind;
    if (kind == SELFGATE_HARDSIGMOID || kind == SELFGATE_RELU || kind == SELFGATE_LEAKY_RELU)
      return false;
    // 1 - sigmoid(x) would lose the small values that sigmoid(-x) keeps.
    for (Fit& fit : fits) {
      if (kind == SELFGATE_SIGMOID && std::abs(fit.c + fit.d) < std::abs(fit.d))
        fit = {fit.f, -fit.a, -fit.b, -fit.c, fit.d + fit.c};
    }
    const auto gather = [&](double Fit::*part, double neutral) {
      PerChannel numbers{{}, axis};
      for (const Fit& fit : fits)
        numbers.values.push_back(std::abs(fit.*part - neutral) <= tolerance ? neutral : fit.*part);
      numbers.Collapse();
      return numbers;
    };
    site.activation = fits[0].f;
    site.before = {gather(&Fit::a, 1), gather(&Fit::b, 0)};
    site.after = {gather(&Fit::c, 1), gather(&Fit::d, 0)};
    return true;
  }

  bool IsUsedOnlyBy(int id, const std::vector<int>& nodes) const {
    return !graph_[id].escapes && std::ranges::all_of(graph_[id].users, [&](int user) {
      return std::ranges::find(nodes, user) != nodes.end();
    });
  }

  // A node that is also used elsewhere stays free to be part of another site.
  void Claim(Site& site) {
    std::vector<int> owned;
    for (auto id = site.nodes.rbegin(); id != site.nodes.rend(); ++id) {
      if (*id == site.output || IsUsedOnlyBy(*id, owned)) owned.push_back(*id);
    }
    for (const int id : owned) claimed_[id] = true;
    site.sealed = owned.size() == site.nodes.size();
  }

  const Graph& graph_;
  Sources sources_;
  std::vector<bool> claimed_;
  std::unordered_map<std::string, std::optional<Fit>> fits_;
  std::map<std::pair<std::string, bool>, Likeness> likenesses_;  // By region, and whether wrapped.
};

}  // namespace

std::vector<Site> FindSites(const Graph& graph) { return Finder(graph).Run(); }

bool HasInputToItself(const Graph& graph, const Site& site) {
  const auto inside = [&](int id) { return std::ranges::binary_search(site.nodes, id); };
  return !graph[site.input].escapes && std::ranges::all_of(graph[site.input].users, inside);
}

std::vector<std::string> LabelsOf(const Graph& graph, const Site& site) {
  std::vector<std::string> labels;
  for (const int id : site.nodes) {
    if (!graph[id].label.empty()) labels.push_back(graph[id].label);
  }
  return labels;
}

}  // namespace selfgate::graph
