// Each activation from its definition, on the C library's functions, and the accuracy rule.
#pragma once

#include <selfgate/selfgate.hpp>

#include <bit>
#include <cmath>
#include <limits>
#include <numbers>

namespace selfgate::test {

template <class R>
struct Jet {
  R value;
  R first;
  R second;
};

template <class R>
Jet<R> Logistic(R z) {
  const R small = std::exp(-std::abs(z));
  const R bell = small / ((1 + small) * (1 + small));
  return {(z > 0 ? 1 : small) / (1 + small), bell,
          bell * (z > 0 ? small - 1 : 1 - small) / (1 + small)};
}

// x g(z(x))
template <class R>
Jet<R> SelfGated(R x, Jet<R> g, R dz = 1, R ddz = 0) {
  const R first = g.first * dz;
  const R second = g.second * dz * dz + g.first * ddz;
  return {x * g.value, g.value + x * first, 2 * first + x * second};
}

template <class R>
Jet<R> Tanh(R x) {
  const R t = std::tanh(x);
  const R first = 4 * Logistic(2 * x).first;
  return {t, first, -2 * t * first};
}

template <class R>
Jet<R> Softplus(R x) {
  const Jet<R> s = Logistic(x);
  return {std::max(x, R(0)) + std::log1p(std::exp(-std::abs(x))), s.value, s.first};
}

// For finite x. Kinks are rounded to Computed, as the rule says.
template <class Computed, class R>
Jet<R> Reference(const Activation& f, R x) {
  const R p = f.parameters[0];
  const R peak = std::numbers::inv_sqrtpi_v<R> / std::numbers::sqrt2_v<R>;
  switch (static_cast<selfgate_kind>(f.kind)) {
    case SELFGATE_SILU:
      return SelfGated(x, Logistic(x));
    case SELFGATE_SWISH:
      return SelfGated(x, Logistic(p * x), p);
    case SELFGATE_HARDSWISH:
      if (x <= -3) return {0, 0, 0};
      return x >= 3 ? Jet<R>{x, 1, 0} : Jet<R>{x * (x + 3) / 6, (2 * x + 3) / 6, R(1) / 3};
    case SELFGATE_HARDSIGMOID: {
      const R offset = f.parameters[1];
      if (p == 0) return {std::clamp<R>(offset, 0, 1), 0, 0};
      const R zero_at = static_cast<Computed>(-f.parameters[1] / f.parameters[0]);
      const R one_at = static_cast<Computed>((1 - f.parameters[1]) / f.parameters[0]);
      if ((x - zero_at) * p <= 0) return {0, 0, 0};
      return (x - one_at) * p >= 0 ? Jet<R>{1, 0, 0} : Jet<R>{p * x + offset, p, 0};
    }
    case SELFGATE_SIGMOID:
      return Logistic(x);
    case SELFGATE_TANH:
      return Tanh(x);
    case SELFGATE_GELU: {
      const R density = peak * std::exp(-x * x / 2);
      return SelfGated(x, {std::erfc(-x / std::numbers::sqrt2_v<R>) / 2, density, -x * density});
    }
    case SELFGATE_GELU_TANH: {
      const R cubic = R(44715) / 1000000;
      const R k = 4 * peak;
      return SelfGated(x, Logistic(k * (x + cubic * x * x * x)), k * (1 + 3 * cubic * x * x),
                       k * 6 * cubic * x);
    }
    case SELFGATE_MISH: {
      const Jet<R> s = Softplus(x);
      return SelfGated(x, Tanh(s.value), s.first, s.second);
    }
    case SELFGATE_SOFTPLUS:
      return Softplus(x);
    case SELFGATE_RELU:
      return x > 0 ? Jet<R>{x, 1, 0} : Jet<R>{0, 0, 0};
    case SELFGATE_RELU6:
      return x > 0 && x < 6 ? Jet<R>{x, 1, 0} : Jet<R>{x > 0 ? R(6) : R(0), 0, 0};
    case SELFGATE_LEAKY_RELU:
      return x > 0 ? Jet<R>{x, 1, 0} : Jet<R>{p * x, p, 0};
  }
  throw std::logic_error("an activation has no reference formula");
}

// The spacing of a format's numbers around y.
template <class R>
R Ulp(R y, int digits, R smallest_normal) {
  const auto magnitude =
      static_cast<double>(std::min<R>(std::max(std::abs(y), smallest_normal), 0x1p1023));
  const auto binade = std::bit_cast<double>(std::bit_cast<uint64_t>(magnitude) >> 52 << 52);
  return R(binade) / R(int64_t{1} << (digits - 1));
}

template <class Computed, class R>
R Ulp(R y) {
  return Ulp<R>(y, std::numeric_limits<Computed>::digits, std::numeric_limits<Computed>::min());
}

inline constexpr int kValueUnits = 4;
inline constexpr int kDerivativeUnits = 8;

// The rule allows kValueUnits of this.
template <class Computed, class R>
R ValueUnit(const Activation& f, R x, const Jet<R>& truth) {
  const bool strict =
      sizeof(Computed) == 4 &&
      (f.kind == SELFGATE_SILU || f.kind == SELFGATE_HARDSWISH || f.kind == SELFGATE_SIGMOID);
  return Ulp<Computed>(truth.value) + (strict ? 0 : std::abs(truth.first) * Ulp<Computed>(x));
}

// The rule allows kDerivativeUnits of this.
template <class Computed, class R>
R DerivativeUnit(R x, const Jet<R>& truth) {
  return Ulp<Computed>(truth.first) + std::abs(truth.second) * Ulp<Computed>(x);
}

}  // namespace selfgate::test
