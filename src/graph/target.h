// What a runtime takes, and the choice of a spelling for each site.
#pragma once

#include <set>

#include "graph/sites.h"

namespace selfgate::graph {

struct Spelling {
  int kind;
  std::vector<std::string> ops;  // One entry for each node that it makes.
  int version;                   // The least version of the file format that has them.
  bool takes_channels;           // Its parameter is an input, and so may be an array.
};

struct Target {
  std::set<std::string> ops;
  std::vector<Spelling> spellings;  // The fastest of each kind first.
  bool lines_as_norm = false;       // A batch norm is its fastest way to scale and shift.

  std::set<std::string> Lacking(const Graph& graph, const Site& site) const;
  bool Takes(const Graph& graph, const Site& site) const { return Lacking(graph, site).empty(); }

  // An index into `spellings`, or kNone if the target cannot run the activation at all.
  int Best(const Activation& f, bool per_channel, int version) const;
};

// The spelling to give each site, or kNone to leave it.
std::vector<int> PlanSpellings(const Graph& graph, std::span<const Site> sites,
                               const Target& target, int version);

}  // namespace selfgate::graph
