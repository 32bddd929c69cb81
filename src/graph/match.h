// Recognises a function of one number as c f(a x + b) + d, by evaluating it.
#pragma once

#include <selfgate/selfgate.hpp>

#include <functional>
#include <optional>
#include <span>
#include <vector>

namespace selfgate::graph {

using Curve = std::function<std::vector<double>(std::span<const double>)>;

// Sigmoid stands for tanh too, SiLU for Swish, and hardsigmoid(1, 0) for every clamp.
struct Fit {
  Activation f;
  double a = 1;
  double b = 0;
  double c = 1;
  double d = 0;
  double residual = 0;  // The largest error, in units of f, relative where |f| > 1.
};

// What constants of a dtype with this epsilon can be off by.
double ToleranceOf(double epsilon);

// `constants` are the curve's own, around which it may have kinks.
std::optional<Fit> Match(const Curve& curve, std::span<const double> constants, double tolerance);

// The one activation that the whole fit is, with no scale or shift left around it.
std::optional<Activation> Unwrapped(Fit fit, double tolerance);

// The plain activation that a curve is, where it can be sampled only in f32, as a framework's
// opaque function can.
std::optional<Activation> Identify(const Curve& curve);

}  // namespace selfgate::graph
