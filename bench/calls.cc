// Times the C++ interface on one thread: small calls, awkward values, and arrays past the cache.
#include <selfgate/selfgate.hpp>

#include <chrono>
#include <cstdio>
#include <cstring>
#include <random>
#include <vector>

namespace {

namespace sg = selfgate;

// The best of several rounds, in nanoseconds per call.
template <class Call>
double Time(size_t elements, Call call) {
  const size_t repeats = std::max<size_t>(1, 2'000'000 / (elements + 200));
  double best = HUGE_VAL;
  for (int round = 0; round < (elements > 10'000'000 ? 5 : 25); ++round) {
    const auto start = std::chrono::steady_clock::now();
    for (size_t k = 0; k < repeats; ++k) call();
    const std::chrono::duration<double, std::nano> took = std::chrono::steady_clock::now() - start;
    best = std::min(best, took.count() / static_cast<double>(repeats));
  }
  return best;
}

std::vector<float> Normal(size_t count) {
  std::mt19937 random(1);
  std::normal_distribution<float> normal(0, 2);
  std::vector<float> x(count);
  for (size_t i = 0; i < count; ++i) x[i] = i < 100'003 ? normal(random) : x[i - 100'003];
  return x;
}

void SmallCalls() {
  std::printf("| f32 `silu`, elements | ns per call |\n| --- | --- |\n");
  for (const size_t count : {1, 16, 100, 1000, 10000}) {
    const std::vector<float> x = Normal(count);
    std::vector<float> y(count);
    std::printf("| %zu | %.0f |\n", count, Time(count, [&] { sg::forward(sg::silu, x, y); }));
  }
}

void AwkwardValues() {
  constexpr size_t kCount = 1'000'000;
  std::printf(
      "\n| Time of 10⁶ copies, relative to ordinary input (forward, backward) | 100 | -100 | -14.5 "
      "| 1e-40 |\n"
      "| --- | --- | --- | --- | --- |\n");
  const std::vector<float> ordinary = Normal(kCount);
  std::vector<float> y(kCount);
  for (const sg::Activation& f : {sg::silu, sg::gelu, sg::gelu_tanh, sg::mish, sg::hardswish}) {
    const auto forward = [&](const std::vector<float>& x) {
      return Time(kCount, [&] { sg::forward(f, x, y); });
    };
    const auto backward = [&](const std::vector<float>& x) {
      return Time(kCount, [&] { sg::backward(f, x, ordinary, y); });
    };
    const double usual[] = {forward(ordinary), backward(ordinary)};
    std::printf("| `%s` |", selfgate_name(f.kind));
    for (const float value : {100.0F, -100.0F, -14.5F, 1e-40F}) {
      const std::vector<float> x(kCount, value);
      std::printf(" %.1f, %.1f |", forward(x) / usual[0], backward(x) / usual[1]);
    }
    std::printf("\n");
  }
}

void PastTheCache() {
  constexpr size_t kCount = size_t{1} << 26;
  const std::vector<float> x = Normal(kCount), up = x;
  std::vector<float> y(kCount);
  const double copy = Time(kCount, [&] { std::memcpy(y.data(), x.data(), kCount * 4); });
  std::printf(
      "\n| f32, 64M elements | Bytes per second, relative to `memcpy` (%.1f GB/s) |\n| --- | --- "
      "|\n",
      kCount * 8 / copy);
  const auto row = [&](const char* name, int arrays, auto call) {
    std::printf("| %s | %.0f%% |\n", name, 50 * arrays * copy / Time(kCount, call));
  };
  row("`silu`", 2, [&] { sg::forward(sg::silu, x, y); });
  row("`gelu`", 2, [&] { sg::forward(sg::gelu, x, y); });
  row("`mish`", 2, [&] { sg::forward(sg::mish, x, y); });
  row("`hardswish`", 2, [&] { sg::forward(sg::hardswish, x, y); });
  row("`silu` backward", 3, [&] { sg::backward(sg::silu, x, up, y); });
  row("`swiglu`", 3, [&] { sg::gated(sg::silu, x, up, y); });
}

}  // namespace

int main() try {
  sg::set_num_threads(1);
  SmallCalls();
  AwkwardValues();
  PastTheCache();
} catch (const sg::Error& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
