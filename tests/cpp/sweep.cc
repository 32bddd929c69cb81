// Tries every f32 input on the best instruction set, and prints the table of docs/accuracy.md.
// The reference is double here: 29 spare bits are plenty, and long double would take hours.
// Usage: selfgate_sweep [stride [target]]
#include <atomic>
#include <cstdio>
#include <thread>
#include <vector>

#include "reference.h"

namespace selfgate::test {
namespace {

struct Worst {
  double units = 0;
  float input = 0;

  void Add(float x, float got, double truth, double unit) {
    if (got == 0 && std::abs(truth) < std::numeric_limits<float>::min()) return;
    const double error = std::abs(got - truth);
    if (!(error <= units * unit)) *this = {std::isnan(error) ? HUGE_VAL : error / unit, x};
  }
};

struct Result {
  Worst value;
  Worst derivative;
};

void SweepChunk(const Activation& f, uint64_t first, uint64_t stride, Result& result) {
  constexpr size_t kChunk = 4096;
  float x[kChunk], y[kChunk], slope[kChunk];
  for (size_t i = 0; i < kChunk; ++i) {
    x[i] = std::bit_cast<float>(static_cast<uint32_t>(first + i * stride));
    slope[i] = 1;
  }
  forward(f, x, y);
  backward(f, x, slope, slope);
  for (size_t i = 0; i < kChunk; ++i) {
    if (std::isnan(x[i]) && !(std::isnan(y[i]) && std::isnan(slope[i]))) result.value = {HUGE_VAL, x[i]};
    if (!std::isfinite(x[i])) continue;
    const double at = x[i];
    const Jet<double> truth = Reference<float>(f, at);
    result.value.Add(x[i], y[i], truth.value, ValueUnit<float>(f, at, truth));
    result.derivative.Add(x[i], slope[i], truth.first, DerivativeUnit<float>(at, truth));
  }
}

Result Sweep(const Activation& f, uint64_t stride) {
  std::atomic<uint64_t> next = 0;
  std::vector<Result> results(selfgate_num_threads());
  {
    std::vector<std::jthread> threads;
    threads.reserve(results.size());
    for (Result& result : results) {
      threads.emplace_back([&, shared = &result] {
        Result own;
        for (uint64_t first; (first = next.fetch_add(4096 * stride)) >> 32 == 0;) {
          SweepChunk(f, first, stride, own);
        }
        *shared = own;
      });
    }
  }
  Result all;
  for (const Result& result : results) {
    if (result.value.units > all.value.units) all.value = result.value;
    if (result.derivative.units > all.derivative.units) all.derivative = result.derivative;
  }
  return all;
}

}  // namespace
}  // namespace selfgate::test

int main(int argc, char** argv) try {
  using namespace selfgate;
  const uint64_t stride = argc > 1 ? std::stoul(argv[1]) : 1;
  if (argc > 2) check(selfgate_set_target(argv[2]));
  std::printf("| f32 on %s | Value (limit 4) | at x | Derivative (limit 8) | at x |\n", selfgate_target());
  std::printf("| --- | --- | --- | --- | --- |\n");
  bool kept = true;
  for (int kind = 0; selfgate_name(kind) != nullptr; ++kind) {
    const Activation f = kind == SELFGATE_SWISH ? swish(1.702) : parse(selfgate_name(kind));
    const auto [value, derivative] = test::Sweep(f, stride);
    std::printf("| `%s` | %.2f | %.9g | %.2f | %.9g |\n", kind == SELFGATE_SWISH ? "swish(1.702)" : selfgate_name(kind),
                value.units, value.input, derivative.units, derivative.input);
    std::fflush(stdout);
    kept &= value.units <= test::kValueUnits && derivative.units <= test::kDerivativeUnits;
  }
  return kept ? 0 : 1;
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 2;
}
