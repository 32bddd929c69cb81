// Rules on where activations stand.
#include "doctor/rules.h"
#include "graph/swaps.h"

namespace selfgate::doctor {
namespace {

using graph::kNone;
using graph::Role;

// Whether an activation takes the node's value, directly or through a norm.
bool FeedsSite(const graph::Flow& flow, int id, bool through_norm) {
  return std::ranges::any_of(flow.graph()[id].users, [&](int user) {
    if (flow.SiteOf(user) != kNone) return flow.sites()[flow.SiteOf(user)].input == id;
    const bool passes = flow.IsNorm(user) || flow.graph().AsLine(user);
    return through_norm && passes && FeedsSite(flow, user, !flow.IsNorm(user));
  });
}

bool HasNormBefore(const graph::Flow& flow, int site) {
  int id = flow.sites()[site].input;
  for (const int layer = flow.LayerBefore(site); id != layer; id = flow.graph().Variable(id)) {
    if (flow.IsNorm(id)) return true;
  }
  return false;
}

}  // namespace

// A norm with an activation after it opens a pre-activation block. Transformers' heads put a layer
// norm after the activation on purpose.
void CheckNormOrder(const Examination& seen, Findings& found) {
  const graph::Flow& flow = seen.flow;
  for (int site = 0; site < seen.site_count(); ++site) {
    const int layer = flow.LayerBefore(site);
    const int norm = flow.Next(flow.sites()[site].output);
    if (layer == kNone || norm == kNone || flow.graph()[norm].role != Role::kChannelNorm ||
        HasNormBefore(flow, site) || FeedsSite(flow, norm, false)) {
      continue;
    }
    const Summary input = seen.InputOf(site).Total();
    found.push_back(
        {"norm-order", seen.SiteName(site),
         Concat("It takes the output of '", seen.Name(layer), "' before '", seen.Name(norm),
                "' normalises it",
                input.count == 0 ? ""
                                 : Concat(", with mean ", Short(input.Mean()), " and deviation ",
                                          Short(input.Deviation())),
                '.'),
         "Put the norm between the layer and the activation, and train again. There it keeps the "
         "input near the bend, and folds into the layer for inference."});
  }
}

// The one activation that closes a trunk of clean sums or of pre-activation blocks is deliberate.
void CheckResidualPlacement(const Examination& seen, Findings& found) {
  const graph::Flow& flow = seen.flow;
  for (int site = 0; site < seen.site_count(); ++site) {
    const graph::Site& own = flow.sites()[site];
    const int shortcut = flow.Shortcut(own.input);
    if (shortcut == kNone || !graph::IsSelfGated(own.activation) ||
        !HasInputToItself(flow.graph(), own) || flow.Shortcut(shortcut) != kNone ||
        FeedsSite(flow, shortcut, true)) {
      continue;
    }
    const double before = seen.Value(own.input).Total().Rms();
    const double kept = seen.Value(own.output).Total().Rms() / before;
    found.push_back(
        {"residual-placement", seen.SiteName(site),
         Concat(
             Spell(own.activation), " follows the residual sum with '", seen.Name(shortcut),
             "', so the shortcut is no identity",
             std::isfinite(kept) ? Concat(": ", Percent(kept), " of the trunk's RMS passes") : "",
             '.'),
         "Keep self-gated activations inside the branch, and leave the sum alone. Unlike ReLU, "
         "they shrink even a positive signal at every block."});
  }
}

// With ReLU, the right initial gain holds at any scale, as VGG shows. With the others it does not.
void CheckMissingNorm(const Examination& seen, Findings& found) {
  constexpr int kDeep = 10;
  constexpr int kDeepForRelu = 20;
  constexpr double kDrift = 30;
  const graph::Flow& flow = seen.flow;
  std::map<int, int> last_of;
  for (int site = 0; site < seen.site_count(); ++site) {
    const graph::Run& run = flow.RunTo(site);
    if (run.length < kDeep) continue;
    int& last = last_of.try_emplace(run.first, site).first->second;
    if (run.length > flow.RunTo(last).length) last = site;
  }
  for (const auto& [first, last] : last_of) {
    const graph::Run& run = flow.RunTo(last);
    const int kind = flow.sites()[first].activation.kind;
    const bool is_relu =
        kind == SELFGATE_RELU || kind == SELFGATE_LEAKY_RELU || kind == SELFGATE_RELU6;
    const double ratio = SignalOf(seen, last) / SignalOf(seen, first);
    const bool drifts = ratio > kDrift || ratio < 1 / kDrift;
    if (!drifts && (run.may_hold_norms || (is_relu && run.length < kDeepForRelu))) continue;
    found.push_back(
        {"missing-norm", seen.SiteName(first),
         Concat(
             run.length, " activations run from here to '", seen.SiteName(last),
             "' with no norm and no shortcut",
             std::isnan(ratio) ? "" : Concat("; the signal ends at ", Short(ratio), "× its start"),
             '.'),
         "Add a norm before each activation, or shortcuts around them. Otherwise scale the layers "
         "from data with selfgate.torch.init_: no fixed gain keeps a deep self-gated run steady."});
  }
}

}  // namespace selfgate::doctor
