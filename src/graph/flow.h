// How the signal runs through a graph: its shortcuts, its norms, and the order of its sites.
#pragma once

#include "graph/sites.h"

namespace selfgate::graph {

// Activations in a row, with no norm or shortcut among them.
struct Run {
  int length = 0;
  int first = kNone;            // A site.
  bool may_hold_norms = false;  // Folded into its layers.
};

// Sites go by their positions, and everything else by node.
class Flow {
 public:
  explicit Flow(const Graph& graph);

  const Graph& graph() const { return graph_; }
  const std::vector<Site>& sites() const { return sites_; }

  // The site that the node is part of, or kNone.
  int SiteOf(int id) const { return site_of_[id]; }

  // A sigmoid or its like that multiplies another tensor, and so is no step of the signal's path.
  bool IsGate(int site) const;

  // A sigmoid or its like with no layer after it, which sits far out when the model is sure.
  bool IsHead(int site) const;

  // The nearest site upstream that is not a gate, or kNone.
  int Previous(int site) const { return latest_[sites_[site].input]; }

  // The run that the site ends.
  const Run& RunTo(int site) const { return runs_[sites_[site].output]; }

  // For x + branch(x), the node x. Else kNone.
  int Shortcut(int id) const { return shortcut_[id]; }

  // The layer that makes the site's input, through norms and scalar steps, or kNone.
  int LayerBefore(int site) const;

  bool IsNorm(int id) const;

  // The next node that matters after one with a single user, past dropout, pools and moves.
  int Next(int id) const;

 private:
  int FindShortcut(int id) const;
  bool IsBranchOf(int end, int start) const;
  void Follow(int id);

  const Graph& graph_;
  std::vector<Site> sites_;
  std::vector<int> site_of_, shortcut_, latest_;
  std::vector<bool> learned_;  // Downstream of a layer.
  std::vector<bool> feeds_layer_;
  std::vector<Run> runs_;
};

}  // namespace selfgate::graph
