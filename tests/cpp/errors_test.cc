// Bad arguments get a status and a message, and leave the output alone.
#include <set>

#include "support.h"

namespace selfgate::test {
namespace {

class Errors : public testing::Test {
 protected:
  template <class Call>
  void Expect(selfgate_status status, const std::string& words, Call call) {
    try {
      call();
      ADD_FAILURE() << "no error; expected " << words;
    } catch (const Error& error) {
      EXPECT_EQ(error.status(), status) << error.what();
      EXPECT_NE(std::string(error.what()).find(words), std::string::npos) << error.what();
    }
    EXPECT_EQ(y, std::vector<float>(6, 7));
  }

  const std::vector<float> x = std::vector<float>(6, 1);
  std::vector<float> y = std::vector<float>(6, 7);
};

TEST_F(Errors, Dtype) {
  std::vector<int8_t> bytes(6);
  std::vector<double> doubles(6);
  Expect(SELFGATE_BAD_DTYPE, "x has dtype int8", [&] { forward(silu, bytes, y); });
  Expect(SELFGATE_BAD_DTYPE, "up has dtype float64", [&] { gated(silu, x, doubles, y); });
  Expect(SELFGATE_BAD_DTYPE, "q has dtype float32",
         [&] { quantized_forward(silu, x, {}, {}, 0, y); });
}

TEST_F(Errors, Shape) {
  Expect(SELFGATE_BAD_SHAPE, "out has shape [6], but x has shape [2, 3]", [&] {
    forward(silu, {x.data(), {2, 3}}, y);
  });
  Expect(SELFGATE_BAD_SHAPE, "x has shape [-6]", [&] { forward(silu, View(x.data(), {-6}), y); });
  Expect(SELFGATE_BAD_SHAPE, "2^52", [&] { forward(silu, {x.data(), {1LL << 40, 1LL << 40}}, y); });
  Expect(SELFGATE_BAD_SHAPE, "even length", [&] { halves({x.data(), {2, 3}}); });
  Expect(SELFGATE_BAD_SHAPE, "axis is 1", [&] { swish_forward(x, x, 1, y); });
  Expect(SELFGATE_BAD_SHAPE, "beta has 2 values",
         [&] { swish_forward(x, std::span(x).first(2), 0, y); });
}

TEST_F(Errors, Device) {
  Expect(SELFGATE_BAD_DEVICE, "out is on cpu, but x is on cuda:1",
         [&] { forward(silu, View(x).on_cuda(1), y); });
}

TEST_F(Errors, Output) {
  const std::span all(y);
  Expect(SELFGATE_BAD_OUTPUT, "out is read-only", [&] { forward(silu, x, std::as_const(y)); });
  Expect(SELFGATE_BAD_OUTPUT, "overlaps x", [&] { forward(silu, all.first(5), all.last(5)); });
  Expect(SELFGATE_BAD_OUTPUT, "overlap itself", [&] { forward(silu, x, {y.data(), {6}, {0}}); });
  Expect(SELFGATE_BAD_OUTPUT, "overlaps dgate", [&] { gated_backward(silu, x, x, x, y, y); });
  Expect(SELFGATE_BAD_OUTPUT, "overlaps x", [&] {
    forward(silu, {y.data(), {2, 2}}, {y.data(), {2, 2}, {1, 2}});
  });
}

TEST_F(Errors, Parameters) {
  const std::vector<float> bad{1, 1, static_cast<float>(kInf), 1, 1, 1};
  Expect(SELFGATE_BAD_ARGUMENT, "beta is nan", [&] { forward(swish(kNaN), x, y); });
  Expect(SELFGATE_BAD_ARGUMENT, "slope is 1e+300", [&] { forward(leaky_relu(1e300), x, y); });
  Expect(SELFGATE_BAD_ARGUMENT, "shift[2] is inf", [&] { affine_forward(silu, x, x, bad, 0, y); });
  Expect(SELFGATE_BAD_ARGUMENT, "unknown kind 99", [&] { forward({99, {}}, x, y); });
  Expect(SELFGATE_BAD_ARGUMENT, "thread count is 0", [] { set_num_threads(0); });
  Expect(SELFGATE_BAD_ARGUMENT, "target is 'mmx'", [] { check(selfgate_set_target("mmx")); });
}

TEST_F(Errors, HardsigmoidWithItsParametersLeftOut) {
  const Activation unset{SELFGATE_HARDSIGMOID, {}};
  std::vector<uint8_t> q(6);
  const double scale[] = {1};
  const int32_t zero[] = {0};
  Expect(SELFGATE_BAD_ARGUMENT, "both 0", [&] { forward(unset, x, y); });
  Expect(SELFGATE_BAD_ARGUMENT, "both 0", [&] { backward(unset, x, x, y); });
  Expect(SELFGATE_BAD_ARGUMENT, "both 0", [&] { gated(unset, x, x, y); });
  Expect(SELFGATE_BAD_ARGUMENT, "both 0", [&] { affine_forward(unset, x, x, x, 0, y); });
  Expect(SELFGATE_BAD_ARGUMENT, "both 0", [&] {
    quantized_forward(unset, q, {scale, zero}, {scale, zero}, 0, q);
  });
}

TEST_F(Errors, Quantization) {
  std::vector<uint8_t> q(6);
  const double good[] = {1}, bad[] = {0};
  const int32_t zero[] = {0}, low[] = {-1};
  Expect(SELFGATE_BAD_ARGUMENT, "out_scale is 0", [&] {
    quantized_forward(silu, q, {good, zero}, {bad, zero}, 0, q);
  });
  Expect(SELFGATE_BAD_ARGUMENT, "in_zero is -1", [&] {
    quantized_forward(silu, q, {good, low}, {good, zero}, 0, q);
  });
}

TEST_F(Errors, NullPointersThroughC) {
  const View in(x), out(y);
  Expect(SELFGATE_BAD_ARGUMENT, "activation is null",
         [&] { check(selfgate_forward(nullptr, &in, &out, nullptr)); });
  Expect(SELFGATE_BAD_ARGUMENT, "dy is null",
         [&] { check(selfgate_backward(&silu, &in, nullptr, &out, nullptr)); });
  Expect(SELFGATE_BAD_ARGUMENT, "x has null data",
         [&] { forward(silu, View(static_cast<float*>(nullptr), {6}), y); });
}

TEST_F(Errors, Names) {
  EXPECT_EQ(parse("H-Swish").kind, SELFGATE_HARDSWISH);
  EXPECT_EQ(parse("gelu_new").kind, SELFGATE_GELU_TANH);
  EXPECT_EQ(parse("QuickGELU").parameters[0], 1.702);
  Expect(SELFGATE_BAD_ARGUMENT, "did you mean 'mish'? The activations are silu,",
         [] { parse("mishh"); });
}

TEST(Overlap, AgreesWithBruteForce) {
  std::mt19937 random(1);
  std::vector<float> memory(400);
  const auto between = [&](int64_t low, int64_t high) {
    return std::uniform_int_distribution<int64_t>(low, high)(random);
  };
  int refused = 0;
  for (int round = 0; round < 5000; ++round) {
    const int64_t rows = between(2, 4), columns = between(2, 4);
    const int64_t in[] = {between(190, 210), between(-12, 12), between(-5, 5)};
    const int64_t step = between(1, 3);
    const int64_t out[] = {between(190, 210), step * columns + between(0, 4),
                           round % 2 == 0 ? step : -step};
    std::set<int64_t> touched;
    for (int64_t i = 0; i < rows * columns; ++i)
      touched.insert(in[0] + i / columns * in[1] + i % columns * in[2]);
    bool shared = false;
    for (int64_t i = 0; i < rows * columns; ++i)
      shared |= touched.contains(out[0] + i / columns * out[1] + i % columns * out[2]);
    const View x(&memory[in[0]], {rows, columns}, {in[1], in[2]});
    const View y(&memory[out[0]], {rows, columns}, {out[1], out[2]});
    const bool failed = selfgate_forward(&relu, &x, &y, nullptr) != SELFGATE_OK;
    ASSERT_EQ(failed, shared && !std::ranges::equal(in, out)) << round;
    refused += failed ? 1 : 0;
  }
  EXPECT_GT(refused, 1000);
  EXPECT_LT(refused, 4000);
}

}  // namespace
}  // namespace selfgate::test
