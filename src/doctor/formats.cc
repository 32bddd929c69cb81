// Rules on what a number format can hold.
#include "calibrate/ranges.h"
#include "doctor/rules.h"

namespace selfgate::doctor {
namespace {

using graph::kNone;
using graph::Op;

std::string Counted(const Summary& total) {
  const auto whole = [](double count) { return std::llround(count); };
  return Concat(whole(total.nans), " NaN and ", whole(total.NonFinite() - total.nans),
                " infinite values among ", whole(total.count + total.NonFinite()));
}

std::string Operation(const Examination& seen, int id) {
  const std::string& label = seen.flow.graph()[id].label;
  return label.empty() ? "it" : Concat('`', label, '`');
}

// Minus infinity is how masks are written, so it counts only once an activation gets it.
int FirstHarmed(const Examination& seen) {
  for (const auto& [id, value] : seen.values) {
    const graph::Node& node = seen.flow.graph()[id];
    const Summary total = value.Total();
    const bool at_site = value.has_histogram || seen.flow.SiteOf(id) != kNone;
    const int site = seen.flow.SiteOf(id);
    if (site != kNone && seen.flow.sites()[site].output != id && !value.has_histogram) continue;
    if (at_site ? total.NonFinite() > 0
                : (node.escapes || node.IsLayer()) && total.nans + total.plus_infinities > 0) {
      return id;
    }
  }
  return kNone;
}

// The input that a non-finite value came through, or kNone if it arose at this node.
int NonFiniteInput(const Examination& seen, int id) {
  int source = kNone;
  double worst = 0;
  for (int input : seen.flow.graph()[id].inputs) {
    while (input != kNone && !seen.values.contains(input))
      input = seen.flow.graph().Variable(input);
    const Summary total = seen.Value(input).Total();
    const double rank =
        4 * (total.nans > 0) + 2 * (total.plus_infinities > 0) + (total.minus_infinities > 0);
    if (rank > worst) std::tie(source, worst) = std::pair(input, rank);
  }
  return source;
}

Finding ForwardOrigin(const Examination& seen, int id) {
  for (int input; (input = NonFiniteInput(seen, id)) != kNone;) id = input;
  const graph::Node& node = seen.flow.graph()[id];
  const std::string counted = Counted(seen.Value(id).Total());
  if (node.role == graph::Role::kInput)
    return {"non-finite", seen.Name(id), "The input holds " + counted + '.', "Clean the data."};
  const Summary input = seen.Value(seen.flow.graph().Variable(id)).Total();
  return {"non-finite", seen.Name(id),
          Concat("In the forward pass, ", Operation(seen, id), " first makes ", counted,
                 input.count == 0 ? ""
                                  : Concat(", from finite input between ", Short(input.low),
                                           " and ", Short(input.high)),
                 '.'),
          node.IsLayer() || seen.flow.IsNorm(id)
              ? "Check its weights for NaN, and the size of its input for this dtype. Clamping a "
                "later activation only hides the cause."
              : "Keep its input within the operation's domain and this dtype's range. Clamping a "
                "later activation only hides the cause."};
}

// The values that an f16 model has to hold. The insides of norms and of masks are left out, as
// frameworks treat those apart.
std::vector<bool> HeldInHalf(const graph::Flow& flow) {
  const graph::Graph& graph = flow.graph();
  std::vector<bool> held(graph.size());
  for (const graph::Site& site : flow.sites()) held[site.input] = held[site.output] = true;
  for (int id = 0; id < graph.size(); ++id) {
    const graph::Node& node = graph[id];
    const bool is_product = node.op == Op::kMul && node.inputs[0] != node.inputs[1] &&
                            flow.SiteOf(id) == kNone &&
                            (held[node.inputs[0]] || held[node.inputs[1]]);
    if (node.IsLayer() || node.role == graph::Role::kInput || flow.Shortcut(id) != kNone ||
        is_product) {
      held[id] = true;
    }
  }
  return held;
}

// An additive mask, and the scores that it is added to, reach far down on purpose and not far up.
// In f16 their low end becomes minus infinity, which masks as well.
std::vector<bool> Masked(const Examination& seen, const std::vector<bool>& held) {
  const graph::Graph& graph = seen.flow.graph();
  const auto computes = [&](int id) {
    return graph[id].IsLayer() || seen.flow.SiteOf(id) != kNone;
  };
  std::vector<bool> masked(graph.size());
  for (int id = 0; id < graph.size(); ++id) {
    const graph::Node& node = graph[id];
    const bool has_mask =
        std::ranges::any_of(node.inputs, [&](int input) { return masked[input]; });
    const Summary total = seen.Value(id).Total();
    if (!seen.values.contains(id)) {
      masked[id] = has_mask;
    } else if (!node.IsLayer() && (total.low < -kLargestHalf / 2 || total.minus_infinities > 0)) {
      const bool is_made_as_mask =
          !seen.FollowsLayer(id) && total.high <= 0 && std::ranges::none_of(node.users, computes);
      masked[id] = has_mask || !held[id] || is_made_as_mask;
    }
  }
  return masked;
}

}  // namespace

void CheckFinite(const Examination& seen, Findings& found) {
  if (const int harmed = FirstHarmed(seen); harmed != kNone)
    return found.push_back(ForwardOrigin(seen, harmed));
  for (auto each = seen.gradients.rbegin(); each != seen.gradients.rend(); ++each) {
    const Summary total = each->second.Total();
    if (total.NonFinite() == 0) continue;
    // It came from the derivative of an operation that uses this value, or else from the loss.
    const graph::Node& node = seen.flow.graph()[each->first];
    const auto can_blow_up = [&](int user) {
      const Op op = seen.flow.graph()[user].op;
      return op == Op::kOpaque || op == Op::kDiv || (op >= Op::kPow && op <= Op::kLog1p);
    };
    const auto risky = std::ranges::find_if(node.users, can_blow_up);
    const int culprit =
        risky != node.users.end() ? *risky : (node.users.empty() ? kNone : node.users[0]);
    const Summary value = seen.Value(each->first).Total();
    return found.push_back(
        {"non-finite", seen.Name(culprit == kNone ? each->first : culprit),
         Concat("In the backward pass, the derivative of ",
                culprit == kNone ? "the loss" : Operation(seen, culprit), " first makes ",
                Counted(total), ", at values between ", Short(value.low), " and ",
                Short(value.high), '.'),
         "Keep that input away from where the derivative is infinite, as a root's or a "
         "logarithm's is at 0. With f16, lower the loss scale."});
  }
}

// Only the first of a stretch is named, as the others follow from it.
void CheckHalfRange(const Examination& seen, Findings& found) {
  const std::vector<bool> held = HeldInHalf(seen.flow);
  const std::vector<bool> masked = Masked(seen, held);
  double reported = kLargestHalf / 2;
  for (const auto& [id, value] : seen.values) {
    Summary total = value.Total();
    if (masked[id]) total.low = total.minus_infinities = 0;
    const bool is_half = seen.flow.graph()[id].is_half;
    const bool overflowed = is_half && total.NonFinite() > total.nans;
    const double largest = overflowed ? HUGE_VAL : total.Largest();
    if (!held[id] || largest <= reported) continue;
    const bool over = largest > kLargestHalf;
    found.push_back(
        {"f16-range", seen.Name(id),
         Concat("Values from ", Operation(seen, id),
                overflowed ? " overflow" : Concat(" reach ", Short(largest)), ", and f16 ends at ",
                Short(kLargestHalf), '.'),
         "Keep this step in f32 or bf16, or scale the weights before it down and those after it "
         "up, where only linear steps lie between."});
    if (over) return;
    reported = kLargestHalf;
  }
}

// Heavy tails are common in trained models, and matter only to those who quantize them.
void CheckIntegerRange(const Examination& seen, Findings& found) {
  constexpr double kLevels = 255;
  constexpr double kFewestLevels = 2;
  constexpr double kFewLevels = 8;
  constexpr double kFewestValues = 64;
  for (int site = 0; site < seen.site_count(); ++site) {
    const graph::Site& own = seen.flow.sites()[site];
    const Statistics& input = seen.InputOf(site);
    const Summary total = input.Total();
    if (total.count < kFewestValues || own.rounded) continue;
    const double whole = std::max(total.high, 0.0) - std::min(total.low, 0.0);
    const double low = input.Quantile(0.1);
    const double high = input.Quantile(0.9);
    const calibrate::Range useful = calibrate::BestRange(
        input, own.IsWrapped() ? std::nullopt : std::optional(own.activation), false);
    const bool outliers = high > low && high - low < useful.high - useful.low;
    const double levels = kLevels * (outliers ? high - low : useful.high - useful.low) / whole;
    if (!(levels < kFewLevels) || high == low || whole < 1) continue;
    found.push_back(
        {"int8-risk", seen.SiteName(site),
         Concat("The input spans ", Short(total.low), " to ", Short(total.high), ", but ",
                outliers ? Concat("80% of it lies from ", Short(low), " to ", Short(high))
                         : Concat("only ", Short(useful.low), " to ", Short(useful.high),
                                  " changes the result"),
                ": ", Short(levels), " of INT8's 255 steps."),
         "Before INT8, clip the range or keep this layer in float. `selfgate quantize` does both.",
         levels < kFewestLevels});
  }
}

}  // namespace selfgate::doctor
