#include "doctor/examination.h"

#include "api/elementwise.h"
#include "doctor/rules.h"

namespace selfgate::doctor {
namespace {

const Statistics& Find(const Record& record, int id) {
  static const Statistics none;
  const auto found = record.find(id);
  return found == record.end() ? none : found->second;
}

void MergeRecord(Record& into, const Record& more) {
  for (const auto& [id, statistics] : more) {
    const auto [place, added] = into.try_emplace(id, statistics);
    if (!added) place->second.Merge(statistics);
  }
}

// A site's activation and its argument in one channel. A β of that channel joins the argument.
struct ChannelCurve {
  ChannelCurve(const graph::Site& site, size_t channel) : f(site.activation) {
    const auto at = [&](const graph::PerChannel& numbers) {
      return numbers.values[channel % numbers.values.size()];
    };
    scale = at(site.before.scale) * (site.beta.values.empty() ? 1 : at(site.beta));
    shift = at(site.before.shift);
  }

  double Slope(double t) const {
    EvaluateDerivatives(f, {&t, 1}, &t);
    return t;
  }

  Activation f;
  double scale, shift;
};

}  // namespace

Examination::Examination(const graph::Graph& graph, std::vector<std::string> names,
                         const std::vector<int>& ranks, int image_axis)
    : flow(graph), names_(std::move(names)), follows_layer_(graph.size()) {
  for (int id = 0; id < graph.size(); ++id) {
    follows_layer_[id] = std::ranges::any_of(graph[id].inputs, [&](int input) {
      return graph[input].IsLayer() || follows_layer_[input];
    });
  }
  for (int site = 0; site < site_count(); ++site) {
    const int layer = flow.LayerBefore(site);
    const int usual = ranks.at(site) >= 4 ? image_axis : -1;
    axes_[flow.sites()[site].input] = layer == graph::kNone ? usual : graph[layer].channel_axis;
  }
}

void Examination::AddValue(int id, const selfgate_view& value) {
  const auto [place, added] = values.try_emplace(id);
  if (added && axes_.contains(id)) {
    place->second.axis = axes_[id];
    place->second.has_histogram = true;
  }
  place->second.Add(value);
  if (!follows_layer_.at(id)) place->second.variety.Add(value);
}

void Examination::Merge(const Record& more_values, const Record& more_gradients) {
  MergeRecord(values, more_values);
  MergeRecord(gradients, more_gradients);
}

void Examination::SetTarget(graph::Target chosen, std::string name, bool as_written) {
  target = std::move(chosen);
  target_name = std::move(name);
  target_reads_labels = as_written;
}

const Statistics& Examination::Value(int id) const { return Find(values, id); }
const Statistics& Examination::Gradient(int id) const { return Find(gradients, id); }

const std::string& Examination::Name(int id) const {
  const int site = flow.SiteOf(id);
  return names_.at(site == graph::kNone ? id : flow.sites()[site].output);
}

bool Examination::IsPooled(int site) const {
  const auto positions = [&](int k) {
    const Statistics& input = InputOf(k);
    return input.channels.empty() ? 0 : input.channels[0].count / input.samples;
  };
  return positions(site) <= 1 && positions(0) > 1;
}

std::vector<Finding> Examination::Diagnose() const {
  Findings found;
  for (const auto rule : {CheckFinite, CheckHalfRange, CheckNormOrder, CheckResidualPlacement,
                          CheckMissingNorm, CheckSignalScale, CheckSignalMean, CheckGradientFlow,
                          CheckChannels, CheckBeta, CheckClampedSigmoid, CheckHardswishOverflow,
                          CheckHardSlopes, CheckIntegerRange, CheckTarget}) {
    rule(*this, found);
  }
  return found;
}

Picture Examination::PictureOf(int site) const {
  constexpr int kSteps = 48;
  constexpr double kBend = 4;
  const Statistics& input = InputOf(site);
  const graph::Site& own = flow.sites()[site];
  Picture picture{-kBend, kBend, {}, {}};
  if (!input.bins.empty()) {
    picture.low = std::min(input.Quantile(0.001), -kBend);
    picture.high = std::max(input.Quantile(0.999), kBend);
    picture.shares = input.Shares(picture.low, picture.high, kSteps);
  }
  const ChannelCurve curve(own, 0);
  for (int k = 0; k <= kSteps; ++k)
    picture.curve.push_back(curve.scale * std::lerp(picture.low, picture.high, 1.0 * k / kSteps) +
                            curve.shift);
  EvaluateValues(curve.f, picture.curve, picture.curve.data());
  for (double& y : picture.curve) {
    y = y * own.after.scale[0] / (own.beta.values.empty() ? 1 : own.beta[0]) + own.after.shift[0];
  }
  return picture;
}

// They are counted where the data comes in, before a reshape can make positions look like samples.
// Beside the data, a mask or a table of positions may come in, and those are smaller.
std::vector<int> Examination::DifferentSamples() const {
  struct Entry {
    bool through_layer = false;
    double size = 0;
    int samples = 0;
    std::tuple<bool, double, int> Rank() const { return {through_layer, size, samples}; }
  };
  const graph::Graph& graph = flow.graph();
  std::vector<Entry> entries(graph.size());
  std::vector<int> counts(graph.size());
  for (int id = 0; id < graph.size(); ++id) {
    Entry& entry = entries[id];
    for (const int input : graph[id].inputs)
      entry = std::ranges::max(entry, entries[input], {}, &Entry::Rank);
    if (entry.samples == 0) entry = {false, Value(id).Total().count, Value(id).variety.count()};
    entry.through_layer |= entry.samples > 0 && graph[id].IsLayer();
    counts[id] = entry.samples;
  }
  return counts;
}

// A smooth activation is never exactly flat or straight, so this goes by its slope. The margin
// stands for values that other data would bring.
Idleness Examination::IdlenessOf(int site, double independent) const {
  constexpr double kSlopeTolerance = 0.01;
  constexpr double kFewestValues = 8;
  const std::vector<Summary>& channels = InputOf(site).channels;
  const double spread = InputOf(site).Spread();
  Idleness idle;
  for (size_t c = 0; c < channels.size(); ++c) {
    const Summary& channel = channels[c];
    const ChannelCurve curve(flow.sites()[site], c);
    const double a = curve.scale * channel.low + curve.shift;
    const double b = curve.scale * channel.high + curve.shift;
    const double inner = std::abs(a) < std::abs(b) ? a : b;
    const double margin =
        std::abs(curve.scale) * (2 + 20 / std::sqrt(std::min(channel.count, independent)));
    if (channel.count < kFewestValues || a * b <= 0 ||
        std::abs(inner) <= margin * channel.Deviation()) {
      continue;
    }
    const double limit = curve.Slope(std::copysign(1e30, inner));
    const auto is_at_limit = [&](double t) {
      return std::abs(curve.Slope(t) - limit) <= kSlopeTolerance;
    };
    // The slope also crosses its limit on the way out, as SiLU's does at ±1.28.
    if (!is_at_limit(inner) || !is_at_limit(1.5 * inner)) continue;
    const double share = 1.0 / channels.size();
    (limit == 0 ? idle.dead : idle.linear) += share;
    if (std::abs(inner) > margin * spread) (limit == 0 ? idle.far_dead : idle.far_linear) += share;
  }
  return idle;
}

}  // namespace selfgate::doctor
