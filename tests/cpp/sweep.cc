// Tries every f32 input on the best instruction set, and prints the table of docs/accuracy.md.
// The reference is double here: 29 spare bits are plenty, and long double would take hours.
// `selfgate_sweep LOW HIGH` tries every f32 from LOW to HIGH, of one sign, on each instruction set.
#include <atomic>
#include <cstdio>
#include <thread>
#include <vector>

#include "reference.h"

namespace selfgate::test {
namespace {

constexpr size_t kChunk = 4096;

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

void SweepChunk(const Activation& f, uint64_t first, Result& result) {
  float x[kChunk], y[kChunk], slope[kChunk];
  for (size_t i = 0; i < kChunk; ++i) {
    x[i] = std::bit_cast<float>(static_cast<uint32_t>(first + i));
    slope[i] = 1;
  }
  forward(f, x, y);
  backward(f, x, slope, slope);
  for (size_t i = 0; i < kChunk; ++i) {
    if (std::isnan(x[i]) && !(std::isnan(y[i]) && std::isnan(slope[i])))
      result.value = {HUGE_VAL, x[i]};
    if (!std::isfinite(x[i])) continue;
    const double at = x[i];
    const Jet<double> truth = Reference<float>(f, at);
    result.value.Add(x[i], y[i], truth.value, ValueUnit<float>(f, at, truth));
    result.derivative.Add(x[i], slope[i], truth.first, DerivativeUnit<float>(at, truth));
  }
}

Result Sweep(const Activation& f, uint64_t begin, uint64_t end) {
  std::atomic<uint64_t> next = begin;
  std::vector<Result> results(selfgate_num_threads());
  {
    std::vector<std::jthread> threads;
    threads.reserve(results.size());
    for (Result& result : results) {
      threads.emplace_back([&, shared = &result] {
        Result own;
        for (uint64_t first; (first = next.fetch_add(kChunk)) < end;) {
          SweepChunk(f, first, own);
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

bool PrintTable(uint64_t begin, uint64_t end) {
  std::printf("| f32 on %s | Value (limit 4) | at x | Derivative (limit 8) | at x |\n",
              selfgate_target());
  std::printf("| --- | --- | --- | --- | --- |\n");
  bool kept = true;
  for (int kind = 0; selfgate_name(kind) != nullptr; ++kind) {
    const bool is_swish = kind == SELFGATE_SWISH;
    const auto [value, derivative] =
        Sweep(is_swish ? swish(1.702) : parse(selfgate_name(kind)), begin, end);
    std::printf("| `%s` | %.2f | %.9g | %.2f | %.9g |\n",
                is_swish ? "swish(1.702)" : selfgate_name(kind), value.units, value.input,
                derivative.units, derivative.input);
    std::fflush(stdout);
    kept &= value.units <= kValueUnits && derivative.units <= kDerivativeUnits;
  }
  return kept;
}

}  // namespace
}  // namespace selfgate::test

int main(int argc, char** argv) try {
  using selfgate::test::PrintTable;
  if (argc != 3) return PrintTable(0, uint64_t{1} << 32) ? 0 : 1;
  const auto low = std::bit_cast<uint32_t>(std::stof(argv[1]));
  const auto high = std::bit_cast<uint32_t>(std::stof(argv[2]));
  bool kept = true;
  for (int k = 0; const char* target = selfgate_supported_target(k); ++k) {
    selfgate::check(selfgate_set_target(target));
    kept &= PrintTable(std::min(low, high), std::max(low, high));
  }
  return kept ? 0 : 1;
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 2;
}
