// What is known of a model's activations, and what the rules make of it.
#pragma once

#include <map>

#include "graph/flow.h"
#include "graph/target.h"
#include "statistics/statistics.h"

namespace selfgate::doctor {

struct Finding {
  std::string rule;
  std::string site;
  std::string evidence;
  std::string advice;
  bool harms = true;  // Otherwise it is a note: true, but no fault in this model as it stands.
};

// A site's input under its curve.
struct Picture {
  double low = 0;
  double high = 0;
  std::vector<double> shares;
  std::vector<double> curve;
};

// The shares of a site's channels that never reach the bend.
struct Idleness {
  double dead = 0;
  double linear = 0;
  double far_dead = 0;  // Not just switched off, as weight decay leaves some, but pushed far out.
  double far_linear = 0;
};

// Statistics by node.
using Record = std::map<int, Statistics>;

class Examination {
 public:
  // The graph has to outlive this. `names` has one for each node. A site with no layer before it
  // has its channels along `image_axis` if it has `ranks` of 4 or more, and else along the last.
  Examination(const graph::Graph& graph, std::vector<std::string> names,
              const std::vector<int>& ranks, int image_axis);

  void AddValue(int id, const selfgate_view& value);
  void AddGradient(int id, const selfgate_view& gradient) { gradients[id].Add(gradient); }
  void Merge(const Record& more_values, const Record& more_gradients);

  // `as_written` is for a graph in ONNX's own ops, which the target has to take as they are.
  void SetTarget(graph::Target target, std::string name, bool as_written);

  std::vector<Finding> Diagnose() const;
  Picture PictureOf(int site) const;

  // A channel's values are taken as no more than `independent` draws.
  Idleness IdlenessOf(int site, double independent = HUGE_VAL) const;

  // By node, how many different samples reached it, up to Variety::kPlenty.
  std::vector<int> DifferentSamples() const;

  // Empty where nothing was measured.
  const Statistics& Value(int id) const;
  const Statistics& Gradient(int id) const;
  const Statistics& InputOf(int site) const { return Value(flow.sites()[site].input); }

  const std::string& Name(int id) const;
  const std::string& SiteName(int site) const { return Name(flow.sites()[site].output); }
  int site_count() const { return static_cast<int>(flow.sites().size()); }

  // One value for each sample and channel, after sites that had many, as in squeeze-excite.
  bool IsPooled(int site) const;

  // Whether a layer lies upstream of the node.
  bool FollowsLayer(int id) const { return follows_layer_[id]; }

  graph::Flow flow;
  Record values, gradients;
  std::optional<graph::Target> target;
  std::string target_name;
  bool target_reads_labels = false;

 private:
  std::vector<std::string> names_;
  std::vector<bool> follows_layer_;
  std::map<int, int> axes_;  // By the input of a site.
};

}  // namespace selfgate::doctor
