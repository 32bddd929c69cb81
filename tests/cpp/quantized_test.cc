#include "strided.h"

namespace selfgate::test {
namespace {

TEST(Quantized, KnownValues) {
  const Array<int8_t> q{-128, -20, 0, 16, 127};
  Array<int8_t> y(5);
  const double in_scale[] = {1.0 / 16}, out_scale[] = {1.0 / 32};
  const int32_t in_zero[] = {0}, out_zero[] = {-119};
  quantized_forward(silu, On(q), {in_scale, in_zero}, {out_scale, out_zero}, 0, On(y));
  EXPECT_EQ(y, (Array<int8_t>{-119, -128, -119, -96, 127}));
}

TEST(Quantized, TiesGoToEvenBeforeTheZeroPointIsAdded) {
  const Array<uint8_t> q{1, 3, 5};
  Array<uint8_t> y(3);
  const double one[] = {1}, two[] = {2};
  const int32_t in_zero[] = {0}, out_zero[] = {1};
  quantized_forward(relu, On(q), {one, in_zero}, {two, out_zero}, 0, On(y));
  EXPECT_EQ(y, (Array<uint8_t>{1, 3, 3}));
}

template <class In, class Out>
void CheckRandomTables(std::mt19937& random) {
  for (const Activation& f : Activations()) {
    const Shape shape = RandomShape(random, 1);
    const int axis = static_cast<int>(random() % shape.size());
    const int64_t channels = random() % 3 == 0 ? 1 : shape[axis];
    std::uniform_real_distribution<double> scales(0.005, 0.1);
    std::vector<double> in_scale(channels), out_scale{scales(random)};
    std::vector<int32_t> in_zero{static_cast<In>(random())}, out_zero(channels);
    for (double& scale : in_scale) scale = scales(random);
    for (int32_t& zero : out_zero) zero = +static_cast<Out>(random());
    Array<In> q(Count(shape));
    for (In& each : q) each = static_cast<In>(random());
    Strided<In> stored(q, shape, random);
    Strided<Out> out({}, shape, random);
    quantized_forward(f, stored.view(), {in_scale, in_zero}, {out_scale, out_zero}, axis,
                      out.view());
    const Array<Out> y = out.Values();
    const int64_t inner = Count({shape.begin() + axis + 1, shape.end()});
    for (int64_t i = 0; i < std::ssize(q); ++i) {
      const int64_t c = i / inner % channels;
      const Real exact =
          Reference<double>(f, Real(q[i] - in_zero[0]) * in_scale[c]).value / out_scale[0];
      const Real saturated = std::clamp<Real>(exact + out_zero[c], std::numeric_limits<Out>::min(),
                                              std::numeric_limits<Out>::max());
      ASSERT_LE(std::abs(y[i] - saturated), 0.5 + 1e-9) << Describe(f) << " at " << i;
    }
  }
}

TEST(Quantized, AnyTableShapeAndStrides) {
  std::mt19937 random(1);
  ForEachTarget([&] {
    CheckRandomTables<int8_t, int8_t>(random);
    CheckRandomTables<uint8_t, uint8_t>(random);
    CheckRandomTables<int8_t, uint8_t>(random);
  });
}

}  // namespace
}  // namespace selfgate::test
