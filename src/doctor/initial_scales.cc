#include "doctor/initial_scales.h"

#include "calibrate/gain.h"

namespace selfgate::doctor {

std::map<int, double> InitialScales(const graph::Graph& graph) {
  const graph::Flow flow(graph);
  const int sites = static_cast<int>(flow.sites().size());
  std::map<int, int> depths;
  for (int site = 0; site < sites; ++site) {
    int& depth = depths[flow.RunTo(site).first];
    depth = std::max(depth, flow.RunTo(site).length);
  }
  std::map<int, double> scales;
  for (int id = 0; id < graph.size(); ++id) {
    if (graph[id].IsLayer()) scales[id] = 1;
  }
  for (int site = 0; site < sites; ++site) {
    if (const int layer = flow.LayerBefore(site); layer != graph::kNone) {
      scales[layer] =
          calibrate::SteadyInputRms(flow.sites()[site].activation, depths[flow.RunTo(site).first]);
    }
  }
  return scales;
}

}  // namespace selfgate::doctor
