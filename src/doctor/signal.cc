// Rules on the size and place of the signal, and of its gradient.
#include "api/elementwise.h"
#include "calibrate/gain.h"
#include "calibrate/ranges.h"
#include "doctor/rules.h"
#include "graph/swaps.h"

namespace selfgate::doctor {

using graph::kNone;

// Trained models often keep most inputs there, but with a tail that gets well through.
static bool SitsInDip(const Activation& f, const Statistics& input) {
  constexpr double kNearlyAll = 0.97;
  constexpr double kThrough = 1.5;
  constexpr double kDepth = 0.8;
  double at_mean = input.Total().Mean();
  EvaluateValues(f, {&at_mean, 1}, &at_mean);
  return graph::IsSelfGated(f) && input.Quantile(kNearlyAll) < 0 && input.Total().high < kThrough &&
         at_mean < kDepth * calibrate::ImageOf(f, {-8, 0}).low;
}

double SignalOf(const Examination& seen, int site) {
  constexpr double kFewestValues = 4;
  const Statistics& input = seen.InputOf(site);
  if (input.channels.empty()) return NAN;
  const bool few = input.channels[0].count < kFewestValues || seen.IsPooled(site);
  return few ? input.Total().Deviation() : input.Spread();
}

// It takes two sites in a row, as one odd site in a trained model is made up for by the next layer.
void CheckSignalScale(const Examination& seen, Findings& found) {
  constexpr double kFactor = 100;
  constexpr double kFaint = 0.01;
  constexpr double kLoud = 100;
  struct Path {
    int first;
    int direction = 0;
    bool reported = false;
  };
  std::vector<Path> paths;
  for (int site = 0; site < seen.site_count(); ++site) {
    const int previous = seen.flow.Previous(site);
    paths.push_back(previous == kNone ? Path{site} : paths[previous]);
    Path& path = paths.back();
    if (seen.flow.IsGate(site) || seen.IsPooled(site)) continue;
    const double start = SignalOf(seen, path.first);
    const double now = SignalOf(seen, site);
    const int earlier = path.direction;
    path.direction =
        (now > kLoud && now > start * kFactor) - (now < kFaint && now < start / kFactor);
    if (path.reported || path.direction == 0 || path.direction != earlier) continue;
    path.reported = true;
    const Activation& f = seen.flow.sites()[site].activation;
    found.push_back(
        {"signal-scale", seen.SiteName(site),
         Concat("The signal ", path.direction > 0 ? "explodes" : "dies",
                " with depth: its deviation is ", Short(now), " here, and ", Short(start), " at '",
                seen.SiteName(path.first), "'."),
         Concat("Scale the layers from data with selfgate.torch.init_, or add norms. Unit variance "
                "through ",
                Spell(f), " takes an initial gain of ", std::setprecision(5), calibrate::Gain(f),
                ". If there are batch norms, check that their running statistics are trained.")});
  }
}

void CheckSignalMean(const Examination& seen, Findings& found) {
  constexpr double kFewestValues = 32;
  constexpr double kFar = 3;
  for (int site = 0; site < seen.site_count(); ++site) {
    const graph::Site& own = seen.flow.sites()[site];
    const Statistics& input = seen.InputOf(site);
    const Summary total = input.Total();
    if (total.count < kFewestValues || own.IsWrapped() || seen.flow.IsHead(site) ||
        seen.flow.IsGate(site) || seen.IsPooled(site)) {
      continue;
    }
    const std::string place =
        Concat("mean ", Short(total.Mean()), ", deviation ", Short(total.Deviation()));
    const std::string advice =
        "Centre the input: lower the size of the bias before it, or put a norm there.";
    if (SitsInDip(own.activation, input)) {
      found.push_back({"signal-scale", seen.SiteName(site),
                       Concat("The input sits in the negative dip (", place,
                              "), where the slope is near 0 and changes sign."),
                       advice});
    } else if (std::abs(total.Mean()) > kFar * std::max(1.0, total.Deviation())) {
      found.push_back({"signal-scale", seen.SiteName(site),
                       Concat("The input has drifted away from the bend: ", place, '.'), advice});
    }
  }
}

// Trained models keep some idle channels, which the report shows for every site. Many more wait for
// a sound or a word that a few samples lack, however many positions those have.
void CheckChannels(const Examination& seen, Findings& found) {
  constexpr double kMostIdle = 0.249;
  constexpr double kMostSwitchedOff = 0.499;
  constexpr int kFewestSamples = 4;
  struct Kind {
    const char* rule;
    double Idleness::*share;
    double Idleness::*far_share;
    const char* place;
    const char* advice;
  };
  const Kind kinds[] = {
      {"dead-channels", &Idleness::dead, &Idleness::far_dead, "flat, with a slope under 0.01.",
       "They pass no signal and get no gradient. Reset the bias before them, or put a norm there; "
       "in a finished model, prune them."},
      {"linear-channels", &Idleness::linear, &Idleness::far_linear,
       "a straight line, to within 0.01 of its slope.",
       "The activation does nothing for them. Lower the bias before them, or put a norm there."}};
  const std::vector<int> different = seen.DifferentSamples();
  for (int site = 0; site < seen.site_count(); ++site) {
    const graph::Site& own = seen.flow.sites()[site];
    if (seen.IsPooled(site) || seen.flow.IsHead(site)) continue;
    const Idleness idle = seen.IdlenessOf(site);
    const int samples = different[own.input];
    const bool plenty = samples == Variety::kPlenty;
    Idleness sure = plenty ? idle : Idleness{};
    if (!plenty && samples >= kFewestSamples) sure = seen.IdlenessOf(site, samples);
    for (const Kind& kind : kinds) {
      const auto is_fault = [&](const Idleness& shares) {
        return shares.*kind.far_share > kMostIdle || shares.*kind.share > kMostSwitchedOff;
      };
      if (sure.*kind.share <= kMostIdle && !is_fault(idle)) continue;
      const size_t channels = seen.InputOf(site).channels.size();
      found.push_back({kind.rule, seen.SiteName(site),
                       Concat(std::lround(idle.*kind.share * channels), " of ", channels,
                              " channels stay where ", Spell(own.activation), " is ", kind.place),
                       is_fault(sure) || plenty
                           ? kind.advice
                           : Concat("Other data may use them. Give ", Variety::kPlenty,
                                    " or more samples that differ; this data has ", samples, '.'),
                       is_fault(sure)});
    }
  }
}

// The largest gradient of each end counts, as a branch that starts at zero rightly has none.
void CheckGradientFlow(const Examination& seen, Findings& found) {
  constexpr double kFactor = 1000;
  const graph::Flow& flow = seen.flow;
  std::vector<std::pair<double, int>> norms;
  for (const auto& [id, gradient] : seen.gradients) {
    const int site = flow.SiteOf(id);
    if (flow.graph()[id].IsLayer() || (site != kNone && flow.sites()[site].output == id))
      norms.emplace_back(std::sqrt(gradient.Total().squares), id);
  }
  const size_t end = norms.size() / 5;
  if (end == 0) return;
  const auto early = *std::max_element(norms.begin(), norms.begin() + end);
  const auto late = *std::max_element(norms.end() - end, norms.end());
  const double ratio = early.first / late.first;
  if (!(ratio > kFactor || ratio < 1 / kFactor)) return;
  int site = 0;
  while (site + 1 < seen.site_count() && flow.sites()[site].output < early.second) ++site;
  found.push_back(
      {"gradient-flow", seen.site_count() > 0 ? seen.SiteName(site) : seen.Name(early.second),
       Concat("The gradient ", ratio > 1 ? "explodes" : "vanishes",
              " on its way back: its norm is ", Short(late.first), " at '", seen.Name(late.second),
              "' and ", Short(early.first), " at '", seen.Name(early.second), "'."),
       "Add shortcuts, or scale the layers from data with selfgate.torch.init_. Sigmoid and tanh "
       "lose gradient at every layer, so keep them for gates and heads."});
}

}  // namespace selfgate::doctor
