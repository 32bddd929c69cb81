#include "calibrate/channel_fit.h"

#include <array>
#include <cmath>
#include <numeric>

#include "api/elementwise.h"

namespace selfgate::calibrate {
namespace {

using Vector = std::array<double, 4>;  // a, b, c, d
using Matrix = std::array<Vector, 4>;
constexpr Vector kPlain{1, 0, 1, 0};
// Pulls toward the plain swap, which behaves best on inputs unlike the samples.
constexpr double kRidge = 1e-4;

// The matrix is positive definite, so it needs no pivoting.
Vector Solve(Matrix m, Vector v) {
  for (size_t i = 0; i < 4; ++i) {
    for (size_t row = 0; row < 4; ++row) {
      if (row == i) continue;
      const double factor = m[row][i] / m[i][i];
      for (size_t k = 0; k < 4; ++k) m[row][k] -= factor * m[i][k];
      v[row] -= factor * v[i];
    }
  }
  for (size_t i = 0; i < 4; ++i) v[i] /= m[i][i];
  return v;
}

class Channel {
 public:
  Channel(const Activation& f, const Activation& g, std::span<const float> samples, Freedom freedom)
      : g_(g), x_(samples.begin(), samples.end()), y_(x_), t_(x_), value_(x_), slope_(x_) {
    EvaluateValues(f, x_, y_.data());
    const bool shifts_output = std::isfinite(freedom.shift_penalty);
    free_ = {1, freedom.shifts_input ? 1.0 : 0, freedom.scales_output ? 1.0 : 0,
             shifts_output ? 1.0 : 0};
    ridge_ = {kRidge, kRidge, kRidge, kRidge + (shifts_output ? freedom.shift_penalty : 0)};
  }

  double Power() const {
    return std::inner_product(y_.begin(), y_.end(), y_.begin(), 0.0) / Count();
  }

  double Error(const Vector& p) {
    for (size_t i = 0; i < x_.size(); ++i) t_[i] = p[0] * x_[i] + p[1];
    EvaluateValues(g_, t_, value_.data());
    double sum = 0;
    for (size_t i = 0; i < x_.size(); ++i) sum += Residual(p, i) * Residual(p, i);
    return sum / Count();
  }

  // A second start puts g's bend among the samples, as a flat stretch gives no slope to follow.
  Vector Fit() {
    const Vector first = Descend(kPlain);
    const double mean = std::accumulate(x_.begin(), x_.end(), 0.0) / Count();
    if (free_[1] == 0 || mean > 0) return first;
    const Vector second = Descend({0.3, -0.3 * mean, 1, 0});
    return Loss(second) < Loss(first) ? second : first;
  }

 private:
  double Count() const { return static_cast<double>(x_.size()); }
  double Residual(const Vector& p, size_t i) const { return y_[i] - p[2] * value_[i] - p[3]; }

  double Loss(const Vector& p) {
    double loss = Error(p);
    for (size_t k = 0; k < 4; ++k) loss += ridge_[k] * (p[k] - kPlain[k]) * (p[k] - kPlain[k]);
    return loss;
  }

  // Gauss-Newton at the point that Error was last called on.
  Vector Step(const Vector& p) {
    EvaluateDerivatives(g_, t_, slope_.data());
    Matrix normal{};
    Vector gradient{};
    for (size_t i = 0; i < x_.size(); ++i) {
      const Vector row{p[2] * slope_[i] * x_[i], p[2] * slope_[i], value_[i], 1};
      for (size_t j = 0; j < 4; ++j) {
        gradient[j] += row[j] * Residual(p, i);
        for (size_t k = 0; k < 4; ++k) normal[j][k] += row[j] * row[k];
      }
    }
    for (size_t j = 0; j < 4; ++j) {
      for (size_t k = 0; k < 4; ++k) normal[j][k] *= free_[j] * free_[k] / Count();
      normal[j][j] += ridge_[j];
      gradient[j] = free_[j] * (gradient[j] / Count() - ridge_[j] * (p[j] - kPlain[j]));
    }
    return Solve(normal, gradient);
  }

  Vector Descend(Vector p) {
    constexpr int kMostSteps = 12;
    double loss = Loss(p);
    for (int round = 0; round < kMostSteps; ++round) {
      const Vector step = Step(p);
      Vector next = p;
      double next_loss = HUGE_VAL;
      for (int halvings = 0; halvings < 5 && !(next_loss < loss); ++halvings) {
        for (size_t k = 0; k < 4; ++k) next[k] = p[k] + std::ldexp(step[k], -halvings);
        next_loss = Loss(next);
      }
      if (!(next_loss < loss)) break;
      p = next;
      if (std::exchange(loss, next_loss) < 1.005 * next_loss) break;
    }
    return p;
  }

  Activation g_;
  std::vector<double> x_, y_, t_, value_, slope_;
  Vector free_{};
  Vector ridge_{};
};

}  // namespace

ChannelFit FitChannels(const Activation& f, const Activation& g, std::span<const float> samples,
                       size_t channels, Freedom freedom) {
  ChannelFit fit{};
  double power = 0;
  double plain = 0;
  double fitted = 0;
  const size_t count = samples.size() / channels;
  for (size_t c = 0; c < channels; ++c) {
    Channel channel(f, g, samples.subspan(c * count, count), freedom);
    const Vector p = channel.Fit();
    fit.a.push_back(p[0]);
    fit.b.push_back(p[1]);
    fit.c.push_back(p[2]);
    fit.d.push_back(p[3]);
    power += channel.Power();
    plain += channel.Error(kPlain);
    fitted += channel.Error(p);
  }
  fit.plain_sqnr_db = 10 * std::log10(power / plain);
  fit.fitted_sqnr_db = 10 * std::log10(power / fitted);
  return fit;
}

}  // namespace selfgate::calibrate
