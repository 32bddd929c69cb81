#include "graph/target.h"

#include "graph/guards.h"
#include "math/activations.h"

namespace selfgate::graph {
namespace {

// The operations that compute, as against those that a respelling would keep or drop for free.
std::vector<std::string> WorkOf(const Graph& graph, const Site& site) {
  std::vector<std::string> labels;
  for (const int id : site.nodes) {
    if (graph[id].op > Op::kRound && !graph[id].label.empty()) labels.push_back(graph[id].label);
  }
  return labels;
}

bool IsWorthRespelling(const Graph& graph, const Site& site, const Spelling& spelling) {
  if (!site.sealed) return false;  // Part of the old spelling would have to stay beside the new.
  const std::vector<std::string> now = WorkOf(graph, site);
  const size_t around = site.before.Steps() + site.after.Steps() + site.multipliers.size();
  if (site.IsWrapped()) return spelling.ops.size() + around < now.size();
  const size_t moves_now =
      std::ranges::count(site.nodes, Op::kMove, [&](int id) { return graph[id].op; });
  return around > 0 || moves_now > site.moves.size() || now != spelling.ops;
}

}  // namespace

std::set<std::string> Target::Lacking(const Graph& graph, const Site& site) const {
  std::set<std::string> lacking;
  for (const std::string& op : WorkOf(graph, site)) {
    if (!ops.contains(op)) lacking.insert(op);
  }
  return lacking;
}

int Target::Best(const Activation& f, bool per_channel, int version) const {
  const auto found = std::ranges::find_if(spellings, [&](const Spelling& spelling) {
    return spelling.kind == f.kind && spelling.version <= version &&
           (spelling.takes_channels || !per_channel) &&
           std::ranges::all_of(spelling.ops,
                               [&](const std::string& op) { return ops.contains(op); });
  });
  return found == spellings.end() ? kNone : static_cast<int>(found - spellings.begin());
}

std::vector<int> PlanSpellings(const Graph& graph, std::span<const Site> sites,
                               const Target& target, int version) {
  const std::vector<Exposure> exposures = ExposuresOf(graph, sites);
  std::vector<int> plan;
  for (const Site& site : sites) {
    // Spellings round differently, and differ in how far down they follow a tail.
    const Exposure exposure = exposures[site.output];
    const int kind = site.activation.kind;
    const bool shows = exposure == Exposure::kStepped ||
                       (exposure == Exposure::kMagnified && math::Activations::kSmooth[kind]);
    const int best = site.rounded || !site.exact || shows
                         ? kNone
                         : target.Best(site.activation, !site.beta.values.empty(), version);
    // The tail of a probability or a rate is used for its own sake, by ops of any kind.
    const bool tail_matters =
        exposure != Exposure::kAbsorbed && (kind == SELFGATE_SIGMOID || kind == SELFGATE_SOFTPLUS);
    // Runtimes have few operations in f64, so a spelling that runs there is left as it is.
    const bool is_double = graph[site.output].epsilon < 1e-10;
    const bool respell =
        best != kNone &&
        (!target.Takes(graph, site) ||
         (!is_double && !tail_matters && IsWorthRespelling(graph, site, target.spellings[best])));
    plan.push_back(respell ? best : kNone);
  }
  return plan;
}

}  // namespace selfgate::graph
