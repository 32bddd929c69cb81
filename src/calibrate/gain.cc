#include "calibrate/gain.h"

#include <cmath>
#include <numbers>
#include <vector>

#include "api/elementwise.h"

namespace selfgate::calibrate {
namespace {

// By the midpoint rule. Kinks leave an error of about the step squared.
double OutputRms(const Activation& f, double input_rms, int points) {
  constexpr double kReach = 10;
  const double step = 2 * kReach / points;
  const auto z = [&](int k) { return (k + 0.5) * step - kReach; };
  std::vector<double> y(points);
  for (int k = 0; k < points; ++k) y[k] = input_rms * z(k);
  EvaluateValues(f, y, y.data());
  double sum = 0;
  for (int k = 0; k < points; ++k) sum += y[k] * y[k] * std::exp(-z(k) * z(k) / 2);
  return std::sqrt(sum * step / std::sqrt(2 * std::numbers::pi));
}

}  // namespace

double Gain(const Activation& f) { return 1 / OutputRms(f, 1, 1 << 16); }

// A self-gated activation passes a larger share of a larger signal, so each layer raises a ratio of
// sizes to a power above 1. That power falls toward ReLU's 1 as the signal grows.
double SteadyInputRms(const Activation& f, int depth) {
  constexpr double kMostPower = 4;
  constexpr double kStep = 1.189207115002721;  // The fourth root of 2.
  constexpr int kPoints = 1 << 10;
  double rms = 1;
  for (int k = 0; k < 14; ++k, rms *= kStep) {
    const double growth = OutputRms(f, rms * kStep, kPoints) / OutputRms(f, rms, kPoints);
    if (!(std::pow(std::log(growth) / std::log(kStep), depth) > kMostPower)) break;
  }
  return rms;
}

}  // namespace selfgate::calibrate
