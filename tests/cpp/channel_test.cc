// The affine form and Swish with a β per channel, on random shapes and strides.
#include "strided.h"

namespace selfgate::test {
namespace {

template <class T>
struct Problem {
  using C = Computed<T>;
  Shape shape;
  int axis;
  int64_t channels;
  Array<T> x, dy;
  Array<C> scale, shift;
  Strided<T> x_stored, dy_stored, y, dx;

  Problem(std::mt19937& random, unsigned seed)
      : shape(RandomShape(random, 1)),
        axis(static_cast<int>(random() % shape.size())),
        channels(seed % 5 == 0 ? 1 : shape[axis]),
        x(Normal<T>(Count(shape), seed)),
        dy(Normal<T>(Count(shape), seed + 100, 1)),
        scale(Normal<C>(channels, seed + 200, 1)),
        shift(Normal<C>(seed % 3 == 0 ? 1 : channels, seed + 300, 1)),
        x_stored(x, shape, random),
        dy_stored(dy, shape, random),
        y({}, shape, random),
        dx({}, shape, random) {}

  int64_t ChannelOf(int64_t i) const {
    return i / Count({shape.begin() + axis + 1, shape.end()}) % channels;
  }
};

// A sum, and the scale that its rounding errors are measured against.
struct Sum {
  Real total = 0;
  Real scale = 0;

  void Add(Real term, Real term_scale) {
    total += term;
    scale += std::abs(term) + std::abs(term_scale);
  }
};

template <class C>
void ExpectSums(const Array<C>& got, const std::vector<Sum>& sums) {
  for (size_t c = 0; c < sums.size(); ++c) {
    ASSERT_LE(std::abs(got[c] - sums[c].total),
              4 * std::numeric_limits<C>::epsilon() * sums[c].scale)
        << "channel " << c << ": " << got[c] << ", not " << sums[c].total;
  }
}

template <class T>
class Channels : public testing::Test {};
TYPED_TEST_SUITE(Channels, Formats);

TYPED_TEST(Channels, AffineAndItsGradients) {
  using T = TypeParam;
  using C = Computed<T>;
  std::mt19937 random(1);
  ForEachTarget([&] {
    for (unsigned round = 0; round < 30; ++round) {
      Problem<T> p(random, round);
      const Activation f = round % 2 == 0 ? silu : mish;
      Array<C> dscale(p.scale.size()), dshift(p.shift.size());
      affine_forward(f, p.x_stored.view(), On(p.scale), On(p.shift), p.axis, p.y.view());
      affine_backward(f, p.x_stored.view(), On(p.scale), On(p.shift), p.axis, p.dy_stored.view(),
                      p.dx.view(), On(dscale), On(dshift));
      const Array<T> y = p.y.Values(), dx = p.dx.Values();
      std::vector<Sum> scale_sums(dscale.size()), shift_sums(dshift.size());
      for (size_t i = 0; i < y.size(); ++i) {
        const size_t c = p.ChannelOf(i);
        const auto x = static_cast<C>(Decode(p.x[i]));
        const C a = p.scale[c];
        const C b = p.shift[c % p.shift.size()];
        const Real dy = Decode(p.dy[i]);
        // The argument is rounded once with FMA, and twice without.
        const auto holds = [&](Real z) {
          const Jet<Real> truth = Reference<C>(f, z);
          const Real gradient = truth.first * dy * a;
          return Within(y[i], truth.value, kValueUnits * ValueUnit<C>(f, z, truth)) &&
                 Within(dx[i], gradient,
                        kDerivativeUnits * DerivativeUnit<C>(z, truth) * std::abs(dy * a) +
                            2 * Ulp<C>(gradient));
        };
        ASSERT_TRUE(holds(std::fma(a, x, b)) || holds(a * x + b))
            << "round " << round << " at " << i;
        const Real dz = Reference<C>(f, Real(a) * x + b).first * dy;
        scale_sums[c].Add(dz * x, dy * x);
        shift_sums[c % dshift.size()].Add(dz, dy);
      }
      ExpectSums(dscale, scale_sums);
      ExpectSums(dshift, shift_sums);
    }
  });
}

TYPED_TEST(Channels, SwishAndItsGradients) {
  using T = TypeParam;
  using C = Computed<T>;
  std::mt19937 random(2);
  ForEachTarget([&] {
    for (unsigned round = 0; round < 30; ++round) {
      Problem<T> p(random, round);
      if (round % 7 == 0) p.scale[0] = round % 2 == 0 ? 0 : 50;
      Array<C> dbeta(p.channels);
      const int axis = p.axis - static_cast<int>(round % 2 * p.shape.size());
      swish_forward(p.x_stored.view(), On(p.scale), axis, p.y.view());
      swish_backward(p.x_stored.view(), On(p.scale), axis, p.dy_stored.view(), p.dx.view(),
                     On(dbeta));
      const Array<T> y = p.y.Values(), dx = p.dx.Values();
      std::vector<Sum> sums(p.channels);
      for (size_t i = 0; i < y.size(); ++i) {
        const Activation f = swish(p.scale[p.ChannelOf(i)]);
        const Real x = Decode(p.x[i]);
        const Real dy = Decode(p.dy[i]);
        const Jet<Real> truth = Reference<C>(f, x);
        ASSERT_TRUE(Within(y[i], truth.value, kValueUnits * ValueUnit<C>(f, x, truth))) << x;
        ASSERT_TRUE(Within(dx[i], truth.first * dy,
                           kDerivativeUnits * DerivativeUnit<C>(x, truth) * std::abs(dy) +
                               Ulp<C>(truth.first * dy)))
            << x;
        const Real term = x * x * Logistic(f.parameters[0] * x).first * dy;
        sums[p.ChannelOf(i)].Add(term, term * f.parameters[0] * x + 1e-25L);
      }
      ExpectSums(dbeta, sums);
    }
  });
}

TYPED_TEST(Channels, ParametersInTheArraysOwnFormat) {
  using T = TypeParam;
  const Array<T> x = Of<T>({1, 2, 3, 4}), scale = Of<T>({2, 0.5}), shift = Of<T>({-3});
  Array<T> y(4), dscale(2), dshift(1);
  const View rows = On({x.data(), {2, 2}});
  affine_forward(relu, rows, On(scale), On(shift), 1, On({y.data(), {2, 2}}));
  EXPECT_TRUE(SameBits(y, Of<T>({0, 0, 3, 0})));
  affine_backward(relu, rows, On(scale), On(shift), 1, rows, On({y.data(), {2, 2}}), On(dscale),
                  On(dshift));
  EXPECT_EQ(Decode(dscale[0]), 9);
  EXPECT_EQ(Decode(dscale[1]), 0);
  EXPECT_EQ(Decode(dshift[0]), 3);
}

TEST(EmptyChannels, GradientsAreZero) {
  const Array<float> beta{1, 2, 3};
  Array<float> dbeta{7, 7, 7};
  const View none = On({static_cast<float*>(nullptr), {0, 3}});
  swish_backward(none, On(beta), 1, none, none, On(dbeta));
  EXPECT_TRUE(SameBits(dbeta, Array<float>(3)));
}

}  // namespace
}  // namespace selfgate::test
