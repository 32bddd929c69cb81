// Threads, fork and the caller's floating-point mode.
#include <sys/wait.h>
#include <unistd.h>

#include <cfenv>
#include <thread>

#include "support.h"

namespace selfgate::test {
namespace {

constexpr int64_t kCount = 1 << 20;

// The value, the gradient and a reduction.
Array<float> Everything(const Array<float>& x, int64_t channels, const Context& context = {}) {
  const Array<float> beta = Normal<float>(channels, 2);
  Array<float> out(2 * kCount + channels);
  const View rows(x.data(), {kCount / channels, channels});
  forward(gelu, x, std::span(out).first(kCount), context);
  swish_backward(rows, beta, 1, rows, {&out[kCount], {kCount / channels, channels}},
                 std::span(out).last(channels), context);
  return out;
}

// Hands out single blocks, last first, and counts them.
void Backwards(int64_t count, selfgate_task task, void* data, void* blocks) {
  *static_cast<int64_t*>(blocks) += count;
  for (int64_t k = count; k-- > 0;) task(k, k + 1, data);
}

TEST(Threads, ChangeNoBit) {
  const Array<float> x = Normal<float>(kCount, 1);
  for (const int64_t channels : {1, 64}) {
    set_num_threads(1);
    const Array<float> alone = Everything(x, channels);
    for (const int threads : {2, 3, 7}) {
      set_num_threads(threads);
      EXPECT_TRUE(SameBits(Everything(x, channels), alone)) << threads;
    }
    int64_t blocks = 0;
    EXPECT_TRUE(SameBits(Everything(x, channels, {Backwards, &blocks, nullptr}), alone));
    EXPECT_GT(blocks, 16);
  }
}

TEST(Threads, SplitByElementAndNotByRow) {
  const Array<float> x = Normal<float>(kCount, 1);
  Array<float> y[2] = {Array<float>(kCount), Array<float>(kCount)};
  int64_t blocks[2] = {};
  for (const int k : {0, 1}) {
    const int64_t rows = k == 0 ? 1 : 1024;
    const View in(x.data(), {rows, kCount / rows});
    gated(silu, in, in, {y[k].data(), {rows, kCount / rows}}, {Backwards, &blocks[k], nullptr});
  }
  EXPECT_TRUE(SameBits(y[0], y[1]));
  EXPECT_EQ(blocks[0], blocks[1]);
  EXPECT_GT(blocks[0], 1);
}

TEST(Threads, ManyCallersAtOnce) {
  set_num_threads(3);
  const Array<float> x = Normal<float>(kCount, 1);
  const Array<float> wanted = Everything(x, 8);
  std::vector<std::jthread> callers(4);
  for (std::jthread& caller : callers) {
    caller = std::jthread([&] {
      for (int round = 0; round < 3; ++round) EXPECT_TRUE(SameBits(Everything(x, 8), wanted));
    });
  }
}

TEST(Fork, TheChildCanThread) {
  set_num_threads(2);
  const Array<float> x = Normal<float>(kCount, 1);
  const Array<float> wanted = Forward(silu, x);
  const pid_t child = fork();
  if (child == 0) {
    alarm(60);
    _exit(SameBits(Forward(silu, x), wanted) ? 0 : 1);
  }
  int status = -1;
  waitpid(child, &status, 0);
  EXPECT_EQ(status, 0);
}

TEST(FloatMode, IsNeitherUsedNorChanged) {
  set_num_threads(2);
  const Array<float> x = Normal<float>(kCount, 1, 40);
  const Array<float> wanted = Forward(silu, x);
  std::fesetround(FE_UPWARD);
  const Array<float> got = Forward(silu, x);
  const volatile float tiny = 1e-30F;
  const volatile float rounded_up = 1 + tiny;
  std::fesetround(FE_TONEAREST);
  EXPECT_GT(rounded_up, 1);
  EXPECT_TRUE(SameBits(got, wanted));
}

}  // namespace
}  // namespace selfgate::test
