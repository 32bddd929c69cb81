// The sizes that `init_` gives the layers' outputs.
#pragma once

#include <map>

#include "graph/flow.h"

namespace selfgate::doctor {

// By layer, the RMS of its output.
std::map<int, double> InitialScales(const graph::Graph& graph);

}  // namespace selfgate::doctor
