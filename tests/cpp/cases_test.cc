// Inputs of the kinds that other activation code gets wrong.
#include "support.h"

namespace selfgate::test {
namespace {

template <class T>
void ExpectNear(const Array<T>& got, std::initializer_list<double> wanted, double relative = 1e-6) {
  ASSERT_EQ(got.size(), wanted.size());
  for (size_t i = 0; i < got.size(); ++i) {
    const double value = wanted.begin()[i];
    EXPECT_NEAR(Decode(got[i]), value, std::abs(value) * relative) << "at " << i;
  }
}

template <class T>
class FormatCases : public testing::Test {};
TYPED_TEST_SUITE(FormatCases, Formats);

TYPED_TEST(FormatCases, SelfGatedLimitsAreExact) {
  using T = TypeParam;
  ForEachTarget([] {
    for (const Activation& f : {silu, hardswish, mish, gelu, gelu_tanh}) {
      EXPECT_TRUE(SameBits(Forward(f, Of<T>({-kInf, kInf})), Of<T>({-0.0, kInf}))) << Describe(f);
      ExpectNear(Derivative(f, Of<T>({-kInf, kInf})), {0, 1}, 0);
    }
  });
}

TYPED_TEST(FormatCases, SwigluOverflowsOnlyInF16) {
  using T = TypeParam;
  ForEachTarget([] {
    Array<T> y(1);
    gated(silu, On(Of<T>({256})), On(Of<T>({260})), On(y));
    EXPECT_EQ(Decode(y[0]), (std::is_same_v<T, f16> ? kInf : 66560));
  });
}

TEST(Cases, Values) {
  ForEachTarget([] {
    ExpectNear(Forward(gelu, Of<float>({-5.5, -6, -10})),
               {-1.044426e-7, -5.919526e-9, -7.619853e-23}, 1e-5);
    ExpectNear(Forward(gelu, Of<float>({1, 1.0004})), {0.8413447, 0.8417781});
    ExpectNear(Forward(silu, Of<float>({-90})), {-7.374611e-38});
    ExpectNear(Forward(hardswish, Of<float>({0x1.fffffep127})), {0x1.fffffep127}, 0);
    ExpectNear(Forward(mish, Of<f16>({10.5, 12, 65504})), {10.5, 12, 65504}, 0);
    ExpectNear(Forward(swish(0), Of<float>({-3, 7})), {-1.5, 3.5}, 0);
  });
}

TEST(Cases, Derivatives) {
  ForEachTarget([] {
    ExpectNear(Derivative(silu, Of<float>({0, -0.0, -1000, 1000})), {0.5, 0.5, 0, 1}, 0);
    ExpectNear(Derivative(gelu_tanh, Of<float>({1e30})), {1}, 0);
    ExpectNear(Derivative(mish, Of<float>({1e30})), {1}, 0);
    ExpectNear(Derivative(hardswish, Of<float>({-3, -2, 2, 3})), {0, -1.0 / 6, 7.0 / 6, 1});
    for (size_t length = 1; length <= 129; ++length) {
      EXPECT_TRUE(SameBits(Derivative(hardswish, Array<bf16>(length, Encode<bf16>(3))),
                           Array<bf16>(length, Encode<bf16>(1))));
    }
  });
}

TEST(Cases, SwishAndItsGradients) {
  const Array<float> one{1}, beta{2};
  Array<float> y(1), dx(1), dbeta(1);
  swish_forward(On(one), On(beta), 0, On(y));
  swish_backward(On(one), On(beta), 0, On(one), On(dx), On(dbeta));
  ExpectNear<float>({y[0], dx[0], dbeta[0]}, {0.8807971, 1.0907842, 0.1049936});
}

TEST(Cases, FirstColumnsAsAView) {
  const Array<float> x{1, 2, 3, 4, 5, 6, 7, 8};
  Array<float> y(4);
  forward(gelu, On({x.data(), {2, 2}, {4, 1}}), On({y.data(), {2, 2}}));
  ExpectNear(y, {0.8413447, 1.9544997, 4.9999986, 6});
}

TEST(Cases, ExactBf16TiesGoToEven) {
  ForEachTarget([] {
    Array<bf16> y(2);
    gated(relu, On(Of<bf16>({3, 3})), On(Of<bf16>({87, 89})), On(y));
    ExpectNear(y, {260, 268}, 0);
  });
}

TEST(Large, SwigluPastTwoToThe31Elements) {
  constexpr size_t kCount = (size_t{1} << 31) + 77;
  auto* gate = static_cast<bf16*>(Allocate(kCount * sizeof(bf16)));
  std::memset(gate, 0, kCount * sizeof(bf16));
  gate[kCount - 1] = Encode<bf16>(32);
  const View all = On(std::span(gate, kCount));
  gated(silu, all, all, all);
  EXPECT_EQ(Decode(gate[kCount - 1]), 1024);
  EXPECT_EQ(Decode(gate[76]), 0);
  Free(gate);
}

}  // namespace
}  // namespace selfgate::test
