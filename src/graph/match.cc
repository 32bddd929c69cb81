// The asymptotes give c, d and where the curve bends. Where it crosses a level gives a. Each
// activation of that outline is then tried over the whole range.
#include "graph/match.h"

#include <array>
#include <charconv>
#include <cmath>

#include "api/elementwise.h"
#include "api/names.h"

namespace selfgate::graph {
namespace {

constexpr Activation kClamp = hardsigmoid(1, 0);
constexpr double kLevel = 0.25;

struct Asymptote {
  double slope;
  double intercept;
};

// From the farthest points at which a spelling through exp has not overflowed.
std::optional<Asymptote> AsymptoteOf(const Curve& curve, double side) {
  for (const double far : {0x1p24, 0x1p16, 0x1p12, 0x1p9, 0x1p8, 0x1p6}) {
    const std::array x{side * far / 2, side * far * 0.75, side * far};
    const std::vector<double> y = curve(x);
    if (!std::isfinite(y[0] + y[1] + y[2])) continue;
    const double noise = 1e-10 * (std::abs(y[0]) + std::abs(y[2])) + 1e-13;
    if (std::abs(y[0] + y[2] - 2 * y[1]) > noise) return std::nullopt;
    const double slope = std::abs(y[2] - y[0]) <= noise ? 0 : (y[2] - y[0]) / (x[2] - x[0]);
    return Asymptote{slope, y[0] - slope * x[0]};
  }
  return std::nullopt;
}

// Where `rising` first passes `level`, between ±2^21. NaN if it doesn't.
double Crossing(const Curve& rising, double level) {
  std::vector<double> x;
  for (int k = 7; k >= -7; --k) x.push_back(-std::ldexp(1, 3 * k));
  for (int k = -7; k <= 7; ++k) x.push_back(std::ldexp(1, 3 * k));
  for (int round = 0;; ++round) {
    const std::vector<double> y = rising(x);
    const size_t above = std::ranges::find_if(y, [&](double v) { return v > level; }) - y.begin();
    if (above == 0 || above == y.size()) return NAN;
    const double low = x[above - 1];
    const double width = x[above] - low;
    if (round == 6) return low + width * (level - y[above - 1]) / (y[above] - y[above - 1]);
    x.resize(16);
    x.back() = low + width;
    for (int k = 0; k < 15; ++k) x[k] = low + width * k / 15;
  }
}

// Maps y = curve(origin + direction t) to reshape(t, y).
template <class Reshape>
Curve Reshaped(const Curve& curve, double origin, double direction, Reshape reshape) {
  return [=, &curve](std::span<const double> t) {
    std::vector<double> x(t.begin(), t.end());
    for (double& each : x) each = origin + direction * each;
    std::vector<double> y = curve(x);
    for (size_t i = 0; i < y.size(); ++i) y[i] = reshape(t[i], y[i]);
    return y;
  };
}

// The ways to measure a curve, which apply alike to a model's and to each activation's own.
struct Outline {
  enum { kNeither, kStep, kRamp, kTwoSlopes } form = kNeither;
  double origin = 0;  // A step's lower quartile, or where the asymptotes meet.
  double floor = 0;   // The left level of a step, or the asymptotes' height where they meet.
  double height = 0;  // A step's rise, or the slope away from the origin.
  double width = 0;   // Signed: negative for a ramp that is flat on the right.
  double ratio = 0;   // Of the left slope to the right one.

  explicit Outline(const Curve& curve) {
    const auto left = AsymptoteOf(curve, -1);
    const auto right = left ? AsymptoteOf(curve, 1) : std::nullopt;
    if (!right) return;
    if (left->slope == 0 && right->slope == 0) {
      MeasureStep(curve, left->intercept, right->intercept);
    } else if (left->slope != right->slope) {
      MeasureRamp(curve, *left, *right);
    }
  }

 private:
  void MeasureStep(const Curve& curve, double left, double right) {
    form = kStep;
    floor = left;
    height = right - left;
    const Curve unit =
        Reshaped(curve, 0, 1, [&](double, double y) { return (y - floor) / height; });
    origin = Crossing(unit, kLevel);
    width = Crossing(unit, 1 - kLevel) - origin;
  }

  void MeasureRamp(const Curve& curve, Asymptote left, Asymptote right) {
    const double direction = right.slope == 0 ? -1 : 1;
    if (right.slope == 0) std::swap(left, right);
    form = left.slope == 0 ? kRamp : kTwoSlopes;
    origin = (left.intercept - right.intercept) / (right.slope - left.slope);
    floor = left.intercept + left.slope * origin;
    height = right.slope * direction;
    ratio = left.slope / right.slope;
    width = direction;
    if (form == kTwoSlopes) return;
    // A rounded corner lies above the origin. A gate passes through it, and lets a share through.
    const double corner = (curve(std::array{origin})[0] - floor) / height;
    const Curve share = Reshaped(curve, origin, direction,
                                 [&](double t, double y) { return (y - floor) / (height * t); });
    const double size = corner > 1e-6 ? corner : -Crossing(share, kLevel);
    if (size > 1e-5) width *= size;
  }
};

struct Family {
  Activation f;
  Outline outline;
};

const std::vector<Family>& Families() {
  static const std::vector<Family> families = [] {
    std::vector<Family> all;
    for (int kind = 0; kind < math::Activations::kCount; ++kind) {
      if (kind == SELFGATE_SWISH || kind == SELFGATE_TANH || kind == SELFGATE_RELU6) continue;
      const Activation f = kind == SELFGATE_HARDSIGMOID ? kClamp : PresetOf(kind);
      all.push_back({f, Outline([&](std::span<const double> x) {
                       std::vector<double> y(x.size());
                       EvaluateValues(f, x, y.data());
                       return y;
                     })});
    }
    return all;
  }();
  return families;
}

Fit Align(const Outline& seen, const Family& family) {
  const Outline& own = family.outline;
  Fit fit{seen.form == Outline::kTwoSlopes ? leaky_relu(seen.ratio) : family.f};
  fit.a = own.width / seen.width;
  fit.b = own.origin - fit.a * seen.origin;
  fit.c = seen.height / own.height / (seen.form == Outline::kStep ? 1 : std::abs(fit.a));
  fit.d = seen.floor - fit.c * own.floor;
  return fit;
}

// Dense where the activations bend, geometric out to the ends of f32, and around each constant,
// as a value of x and of f's argument.
std::vector<double> Probes(const Fit& fit, std::span<const double> constants) {
  std::vector<double> x;
  const auto add = [&](double t) {
    x.insert(x.end(), {(t - fit.b) / fit.a, (-t - fit.b) / fit.a});
  };
  for (int k = 0; k < 40; ++k) add(k * 0.21);
  for (int k = 1; k < 32; ++k) add(k * k / 1021.0);  // A clamp does all its rising below 1.
  for (int k = 0; k < 24; ++k) add(std::exp2(k < 18 ? 3 + k * 0.5 : (k - 17) * 20));
  for (const double constant : constants) {
    if (!(std::abs(constant) < 1e38)) continue;
    for (const double near : {0.999 * constant, constant, 1.001 * constant}) {
      add(near);
      x.insert(x.end(), {near, -near});
    }
  }
  return x;
}

double Residual(const Curve& curve, const Fit& fit, std::span<const double> constants) {
  constexpr double kExpOverflows = 88;
  const std::vector<double> x = Probes(fit, constants);
  const std::vector<double> y = curve(x);
  std::vector<double> t(x.size()), wanted(x.size());
  std::ranges::transform(x, t.begin(), [&](double each) { return fit.a * each + fit.b; });
  EvaluateValues(fit.f, t, wanted.data());
  double residual = 0;
  for (size_t i = 0; i < x.size(); ++i) {
    if (!std::isfinite(y[i]) && std::abs(t[i]) > kExpOverflows) continue;
    const double error =
        std::abs((y[i] - fit.d) / fit.c - wanted[i]) / std::max(1.0, std::abs(wanted[i]));
    if (std::isnan(error)) return HUGE_VAL;
    residual = std::max(residual, error);
  }
  return residual;
}

// The shortest decimal that the fit cannot tell from `value`.
double Tidy(double value, double tolerance) {
  for (int digits = 0; digits < 12; ++digits) {
    char text[32];
    const char* end =
        std::to_chars(text, std::end(text), value, std::chars_format::scientific, digits).ptr;
    double shorter = 0;
    std::from_chars(text, end, shorter);
    if (std::abs(shorter - value) <= std::abs(value) * tolerance / 32) return shorter;
  }
  return value;
}

}  // namespace

// f32 gets room for constants typed to six digits. ONNX's attributes are f32 even in an f64 model.
double ToleranceOf(double epsilon) {
  return epsilon > 1e-5 ? 2 * epsilon : std::max(32 * epsilon, 2e-7);
}

std::optional<Fit> Match(const Curve& curve, std::span<const double> constants, double tolerance) {
  const Outline seen(curve);
  std::optional<Fit> best;
  for (const Family& family : Families()) {
    if (family.outline.form != seen.form) continue;
    Fit fit = Align(seen, family);
    if (!std::isfinite(fit.a + fit.b + fit.c + fit.d) || fit.a * fit.c == 0) continue;
    fit.residual = Residual(curve, fit, constants);
    if (fit.residual <= (best ? best->residual : tolerance)) best = fit;
  }
  return best;
}

std::optional<Activation> Unwrapped(Fit fit, double tolerance) {
  const auto near = [&](double value, double wanted) {
    return std::abs(value - wanted) <= tolerance * std::max(1.0, wanted);
  };
  const int kind = fit.f.kind;
  if ((kind == SELFGATE_SIGMOID || kind == SELFGATE_HARDSIGMOID) &&
      fit.a < 0) {  // Both are symmetric.
    fit = {fit.f, -fit.a, (kind == SELFGATE_SIGMOID ? 0 : 1) - fit.b, -fit.c, fit.d + fit.c};
  }
  const auto [f, a, b, c, d, residual] = fit;
  if (kind == SELFGATE_SIGMOID && near(a, 2) && near(b, 0) && near(c, 2) && near(d, -1))
    return tanh;
  if (!near(d, 0)) return std::nullopt;
  if (kind == SELFGATE_HARDSIGMOID) {
    if (near(6 * a, 1) && near(b, 0) && near(c, 6)) return relu6;
    // Any other clamp is more likely to be just that.
    if (!near(c, 1) || b <= tolerance || b >= 1 - tolerance) return std::nullopt;
    const double slope = near(6 * a, 1) ? 1.0 / 6 : (near(5 * a, 1) ? 0.2 : Tidy(a, tolerance));
    return hardsigmoid(slope, Tidy(b, tolerance));
  }
  if (!near(b, 0) || !near(a * c, 1)) return std::nullopt;
  if (kind == SELFGATE_LEAKY_RELU) {
    const double slope = Tidy(f.parameters[0], tolerance);
    return a > 0 && slope > 0 && slope < 1 ? std::optional(leaky_relu(slope)) : std::nullopt;
  }
  if (near(a, 1) || (kind == SELFGATE_RELU && a > 0)) return f;
  return kind == SELFGATE_SILU ? std::optional(swish(Tidy(a, tolerance))) : std::nullopt;
}

std::optional<Activation> Identify(const Curve& curve) {
  constexpr double kTolerance = 2e-5;
  constexpr double kFar = 5e4;
  std::vector<double> x{0, 0.5, -0.5, -1};
  for (const float size : {1e-30F, 1e-12F, 1e-6F, 1e5F, 1e10F, 1e20F, 1e30F, 1e38F})
    x.insert(x.end(), {size, -size});
  for (int k = -28; k < 52; ++k) x.push_back(static_cast<float>(std::pow(-1.2, k)));
  const std::vector<double> y = curve(x);
  // No activation passes -1 unchanged, or is constant, though parameters could make one so.
  if (y.size() != x.size() || y[3] == -1 || y[1] == y[2]) return std::nullopt;
  std::vector<Activation> candidates(math::Activations::kCount);
  for (int kind = 0; kind < math::Activations::kCount; ++kind) candidates[kind] = PresetOf(kind);
  const auto tidy = [](double value) { return Tidy(value, 3 * kTolerance); };
  candidates.insert(candidates.end(),
                    {leaky_relu(tidy(-y[3])), swish(tidy(std::log(-1 / y[3] - 1))),
                     hardsigmoid(tidy(y[1] - y[2]), tidy(y[0]))});
  for (const Activation& f : candidates) {
    std::vector<double> wanted(x.size());
    EvaluateValues(f, x, wanted.data());
    const auto agrees = [&](size_t i) {
      const double size = std::abs(x[i]);
      if (size > kFar && !std::isfinite(y[i])) return true;  // A spelling may overflow there.
      // At the origin and far out, a value that only just misses 0 or 1 is a floor or a ceiling.
      if ((size == 0 || size > kFar) && (wanted[i] == 0 || std::abs(wanted[i]) == 1))
        return y[i] == wanted[i];
      // Only a smooth spelling may lose a small value to rounding.
      const double least = math::Activations::kSmooth[f.kind] || size > 1e-3 ? 1 : 0;
      return std::abs(y[i] - wanted[i]) <= kTolerance * std::max(least, std::abs(wanted[i]));
    };
    size_t i = 0;
    while (i < x.size() && agrees(i)) ++i;
    if (i == x.size()) return f;
  }
  return std::nullopt;
}

}  // namespace selfgate::graph
