// Bounds, floors and epsilons. They lie within any tolerance, and a logarithm or a division further
// on depends on them, so they are looked for exactly.
#pragma once

#include "graph/match.h"
#include "graph/region.h"
#include "graph/sites.h"

namespace selfgate::graph {

enum class Likeness {
  kGuarded,  // The region holds a guard that the fit lacks, so it is no such activation.
  kNear,     // It is that activation, but the usual spelling would change some result.
  kExact,
};

// For a fit that is within `tolerance` of the region in this channel.
Likeness LikenessOf(const Graph& graph, const Region& region, size_t channel, const Fit& fit,
                    double tolerance);

// What becomes of a tiny change in a value.
enum class Exposure {
  kAbsorbed,   // It is lost among the rounding of the layers that use it.
  kSeen,       // It leaves the graph, or meets an op that the analysis does not know.
  kMagnified,  // It meets a logarithm, a root or a division.
  kStepped,    // It meets a jump, and whole numbers often lie right on one.
};

std::vector<Exposure> ExposuresOf(const Graph& graph, std::span<const Site> sites);

}  // namespace selfgate::graph
