// A result's bits depend on the element alone.
#include "strided.h"

namespace selfgate::test {
namespace {

template <class T>
class Invariance : public testing::Test {};
TYPED_TEST_SUITE(Invariance, Formats);

TYPED_TEST(Invariance, EveryTailLengthAndOffset) {
  using T = TypeParam;
  const Array<T> x = Normal<T>(300, 1);
  ForEachTarget([&] {
    for (const Activation& f : {silu, gelu, hardswish}) {
      const Array<T> whole = Forward(f, x);
      for (size_t length = 0; length <= 270; ++length) {
        const size_t offset = length % 17;
        Array<T> y = x;
        forward(f, On(std::span(&x[offset], length)), On(std::span(&y[offset], length)));
        Array<T> wanted = x;
        std::copy_n(&whole[offset], length, &wanted[offset]);
        ASSERT_TRUE(SameBits(y, wanted)) << Describe(f) << " length " << length;
      }
    }
  });
}

TYPED_TEST(Invariance, OutliersLeaveTheirNeighboursAlone) {
  using T = TypeParam;
  for (const double spread : {1e-30, 0.3, 3.0, 25.0}) {
    Array<T> x = Normal<T>(8192, 2, spread);
    std::ranges::sort(x, {}, [](T v) { return std::abs(Decode(v)); });
    Array<T> spiked = x;
    for (size_t i = 0; i < x.size(); i += 100) spiked[i] = Encode<T>(i % 200 == 0 ? kNaN : -kInf);
    ForEachTarget([&] {
      for (const Activation& f : Activations()) {
        for (const auto run : {Forward<T>, Derivative<T>}) {
          const Array<T> calm = run(f, x);
          Array<T> beside = run(f, spiked);
          for (size_t i = 0; i < x.size(); i += 100) beside[i] = calm[i];
          ASSERT_TRUE(SameBits(calm, beside)) << Describe(f) << " spread " << spread;
        }
      }
    });
  }
}

TYPED_TEST(Invariance, AnyStrides) {
  using T = TypeParam;
  std::mt19937 random(3);
  for (unsigned round = 0; round < 60; ++round) {
    const Shape shape = RandomShape(random);
    const size_t count = Count(shape);
    const Array<T> gate = Normal<T>(count, round), up = Forward(tanh, gate), dy = Forward(gelu, up);
    Array<T> dgate(count), dup(count);
    gated_backward(silu, On(gate), On(up), On(dy), On(dgate), On(dup));

    Strided<T> g(gate, shape, random), u(up, shape, random), d(dy, shape, random);
    Strided<T> out({}, shape, random);
    gated_backward(silu, g.view(), u.view(), d.view(), out.view(), u.view());
    ASSERT_TRUE(SameBits(out.Values(), dgate) && SameBits(u.Values(), dup))
        << testing::PrintToString(shape);
    ASSERT_TRUE(out.GapsAreUntouched() && u.GapsAreUntouched());
  }
}

TYPED_TEST(Invariance, BroadcastInputs) {
  using T = TypeParam;
  const Array<T> x = Normal<T>(5000, 4), one = Of<T>({1}), ones(100, one[0]);
  for (const View& dy : {View(one.data(), {50, 100}, {0, 0}), View(ones.data(), {50, 100}, {0, 1}),
                         View(ones.data(), {50, 100}, {1, 0})}) {
    Array<T> dx(x.size());
    backward(mish, On({x.data(), {50, 100}}), On(dy), On({dx.data(), {50, 100}}));
    EXPECT_TRUE(SameBits(dx, Derivative(mish, x)));
  }
}

TYPED_TEST(Invariance, PackedHalvesInPlace) {
  using T = TypeParam;
  for (const int64_t width : {1, 5, 64, 300}) {
    Array<T> packed = Normal<T>(14 * width, 5), gate, up;
    for (int64_t i = 0; i < 14 * width; ++i) (i / width % 2 == 0 ? gate : up).push_back(packed[i]);
    const Array<T> dy = Normal<T>(7 * width, 6);
    gated_backward(gelu, On(gate), On(up), On(dy), On(gate), On(up));
    const auto [first, second] = halves(On({packed.data(), {7, 2 * width}}));
    gated_backward(gelu, first, second, On({dy.data(), {7, width}}), first, second);
    for (int64_t row = 0; row < 7; ++row) {
      EXPECT_TRUE(SameBits(&packed[2 * row * width], &gate[row * width], width));
      EXPECT_TRUE(SameBits(&packed[(2 * row + 1) * width], &up[row * width], width));
    }
  }
}

TYPED_TEST(Invariance, LargeOutputsThatBypassTheCache) {
  using T = TypeParam;
  constexpr size_t kPeriod = 1001;
  const Array<T> period = Normal<T>(kPeriod, 7);
  Array<T> x((size_t{50} << 20) / sizeof(T) / kPeriod * kPeriod), y(x.size() + 1);
  for (size_t i = 0; i < x.size(); i += kPeriod) std::ranges::copy(period, &x[i]);
  ForEachTarget([&] {
    const Array<T> wanted = Forward(hardswish, period);
    forward(hardswish, On(x), On(std::span(y).subspan(1)));
    for (size_t i = 0; i < x.size(); i += kPeriod) {
      ASSERT_TRUE(SameBits(&y[i + 1], wanted.data(), kPeriod)) << i;
    }
  });
}

TEST(Placement, AnOutputJustAboveItsInputInThePage) {
  constexpr int64_t kCount = 9 * 1024;
  ForEachTarget([&] {
    for (const Activation& f : Activations()) {
      Array<float> memory(3 * kCount + 32);
      for (int64_t i = 0; i < kCount; ++i) memory[i] = i % 701 == 0 ? -200 : 5 * std::sin(i);
      const auto at = [&](int64_t offset) { return On(View(&memory[offset], {kCount - 3})); };
      forward(f, at(0), at(kCount));
      forward(f, at(0), at(2 * kCount + 32));
      EXPECT_TRUE(SameBits(&memory[kCount], &memory[2 * kCount + 32], kCount)) << Describe(f);
    }
  });
}

}  // namespace
}  // namespace selfgate::test
