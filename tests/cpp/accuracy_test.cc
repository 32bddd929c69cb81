// Values, derivatives and gated forms against long double.
#include "support.h"

namespace selfgate::test {
namespace {

// Every finite 16-bit number. For the others, a stride through all bit patterns, a dense sample of
// the range where the curves bend, and the neighbours of each kink.
template <class T>
Array<T> Inputs() {
  Array<T> all;
  if constexpr (sizeof(T) == 2) {
    for (int bits = 0; bits < 1 << 16; ++bits) all.push_back({static_cast<uint16_t>(bits)});
  } else {
    using Bits = std::conditional_t<sizeof(T) == 4, uint32_t, uint64_t>;
    constexpr Bits kSteps = 50021;
    for (Bits k = 0; k < kSteps; ++k) all.push_back(std::bit_cast<T>(Bits(-1) / kSteps * k));
    for (const double spread : {1.0, 5.0, 60.0, 500.0}) {
      const Array<T> some = Normal<T>(10000, 1, spread);
      all.insert(all.end(), some.begin(), some.end());
    }
    for (const T x :
         Of<T>({0, 3, 2.5, 6, 1.5, 1.0 / 7, 9.0 / 7, static_cast<double>(kLargest<T>)})) {
      for (const T near : {x, std::nextafter(x, T(-1)), std::nextafter(x, T(9))}) {
        all.insert(all.end(), {near, -near});
      }
    }
  }
  std::erase_if(all, [](T x) { return !std::isfinite(Decode(x)); });
  return all;
}

template <class T>
class Accuracy : public testing::Test {};
TYPED_TEST_SUITE(Accuracy, Formats);

TYPED_TEST(Accuracy, EveryFormKeepsTheRule) {
  using T = TypeParam;
  using C = Computed<T>;
  const Array<T> x = Inputs<T>();
  const Array<T> up = Normal<T>(x.size(), 2);
  const Array<T> dy = Normal<T>(x.size(), 3);
  for (const Activation& f : Activations()) {
    SCOPED_TRACE(Describe(f));
    std::vector<Jet<Real>> truths;
    truths.reserve(x.size());
    for (const T each : x) truths.push_back(Reference<C, Real>(f, Decode(each)));
    ForEachTarget([&] {
      const Array<T> y = Forward(f, x);
      const Array<T> slope = Derivative(f, x);
      Array<T> product(x.size()), dgate(x.size()), dup(x.size());
      gated(f, On(x), On(up), On(product));
      gated_backward(f, On(x), On(up), On(dy), On(dgate), On(dup));
      for (size_t i = 0; i < x.size(); ++i) {
        const Real at = Decode(x[i]);
        const Jet<Real>& truth = truths[i];
        const Real value_bound = kValueUnits * ValueUnit<C>(f, at, truth);
        const Real slope_bound = kDerivativeUnits * DerivativeUnit<C>(at, truth);
        // A product scales the bound, and adds half an ulp for each multiplication.
        const auto scaled = [](T got, Real exact, Real bound, Real by, int roundings) {
          if (std::abs(exact) > std::numeric_limits<C>::max()) return true;
          const Real rounding = Ulp<C>(exact * by) * (roundings == 1 ? 0.5L : 1.5L);
          const Real underflow = (roundings - 1) * 20 * Real(std::numeric_limits<C>::denorm_min());
          return Within(got, exact * by, bound * std::abs(by) + rounding + underflow);
        };
        const Real u = Decode(up[i]);
        const Real d = Decode(dy[i]);
        ASSERT_TRUE(Within(y[i], truth.value, value_bound))
            << "f(" << at << ") = " << Decode(y[i]) << ", not " << truth.value;
        ASSERT_TRUE(Within(slope[i], truth.first, slope_bound))
            << "f'(" << at << ") = " << Decode(slope[i]) << ", not " << truth.first;
        ASSERT_TRUE(scaled(product[i], truth.value, value_bound, u, 1)) << at << " up " << u;
        ASSERT_TRUE(scaled(dup[i], truth.value, value_bound, d, 1)) << at << " dy " << d;
        ASSERT_TRUE(scaled(dgate[i], truth.first, slope_bound, u * d, 2)) << at;
      }
    });
  }
}

// Random doubles seldom land where the rule is tightest.
TEST(AccuracyOfDoubles, AroundMinimaAndInflections) {
  for (const auto& [activation, centre] : {std::pair{gelu, -0.75}, {mish, -2.25}}) {
    const Activation f = activation;
    const Array<double> x = Normal<double>(400000, 1, 0.04, centre);
    ForEachTarget([&] {
      const Array<double> y = Forward(f, x), slope = Derivative(f, x);
      for (size_t i = 0; i < x.size(); ++i) {
        const Real at = x[i];
        const Jet<Real> truth = Reference<double>(f, at);
        ASSERT_TRUE(Within(y[i], truth.value, kValueUnits * ValueUnit<double>(f, at, truth))) << at;
        ASSERT_TRUE(
            Within(slope[i], truth.first, kDerivativeUnits * DerivativeUnit<double>(at, truth)))
            << at;
      }
    });
  }
}

TYPED_TEST(Accuracy, NaNStaysNaNAndInfinityGivesTheLimit) {
  using T = TypeParam;
  const Array<T> x = Of<T>({-kInf, kInf, kNaN, -kNaN});
  for (const Activation& f : Activations()) {
    SCOPED_TRACE(Describe(f));
    ForEachTarget([&] {
      const Array<T> y = Forward(f, x);
      const Array<T> slope = Derivative(f, x);
      for (const int i : {0, 1}) {
        const Jet<Real> limit = Reference<Computed<T>, Real>(f, i == 0 ? -1e400L : 1e400L);
        EXPECT_TRUE(Within(y[i], limit.value, 0)) << Decode(y[i]);
        EXPECT_TRUE(Within(slope[i], limit.first, 1e-9L)) << Decode(slope[i]);
        EXPECT_TRUE(std::isnan(Decode(y[i + 2])) && std::isnan(Decode(slope[i + 2])));
      }
    });
  }
}

}  // namespace
}  // namespace selfgate::test
