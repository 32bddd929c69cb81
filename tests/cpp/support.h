// Arrays on the device under test, and a check of results against the accuracy rule.
#pragma once

#include <gtest/gtest.h>

#include <cstring>
#include <random>
#include <vector>

#include "device.h"
#include "reference.h"

namespace selfgate::test {

using Real = long double;
inline constexpr double kInf = std::numeric_limits<double>::infinity();
inline constexpr double kNaN = std::numeric_limits<double>::quiet_NaN();

template <class T>
using Computed = std::conditional_t<sizeof(T) == 8, double, float>;

template <class T>
inline constexpr int kDigits = std::is_same_v<T, f16>    ? 11
                               : std::is_same_v<T, bf16> ? 8
                                                         : std::numeric_limits<Computed<T>>::digits;
template <class T>
inline constexpr Real kSmallestNormal = std::is_same_v<T, f16>
                                            ? 0x1p-14
                                            : std::numeric_limits<Computed<T>>::min();
template <class T>
inline constexpr Real kLargest = std::is_same_v<T, f16> ? 65504
                                 : std::is_same_v<T, bf16>
                                     ? 0x1.fep127
                                     : std::numeric_limits<Computed<T>>::max();

inline double Decode(double x) { return x; }
inline double Decode(bf16 x) { return std::bit_cast<float>(uint32_t{x.bits} << 16); }
inline double Decode(f16 x) {
  const int exponent = x.bits >> 10 & 31;
  const int fraction = x.bits & 1023;
  double magnitude = std::ldexp(fraction + (exponent > 0 ? 1024 : 0), std::max(exponent, 1) - 25);
  if (exponent == 31) magnitude = fraction == 0 ? kInf : kNaN;
  return x.bits >> 15 != 0 ? -magnitude : magnitude;
}

// Rounds toward zero for the 16-bit formats.
template <class T>
T Encode(double x) {
  if constexpr (std::is_floating_point_v<T>) {
    return static_cast<T>(x);
  } else {
    if (std::isnan(x)) return {0x7FFF};
    uint16_t bits = 0;
    for (int bit = 1 << 14; bit != 0; bit >>= 1) {
      if (Decode(T{static_cast<uint16_t>(bits | bit)}) <= std::abs(x)) bits |= bit;
    }
    return {static_cast<uint16_t>(bits | (std::signbit(x) ? 0x8000 : 0))};
  }
}

template <class T>
struct DeviceAllocator {
  using value_type = T;
  T* allocate(size_t count) { return static_cast<T*>(Allocate(count * sizeof(T))); }
  void deallocate(T* memory, size_t) { Free(memory); }
  bool operator==(const DeviceAllocator&) const = default;
};

template <class T>
using Array = std::vector<T, DeviceAllocator<T>>;

inline View On(View view) {
  view.device = DeviceUnderTest();
  return view;
}

template <class T>
Array<T> Of(std::initializer_list<double> values) {
  Array<T> array;
  for (const double value : values) array.push_back(Encode<T>(value));
  return array;
}

template <class T>
Array<T> Normal(size_t count, unsigned seed, double spread = 3, double mean = 0) {
  std::mt19937 random(seed);
  std::normal_distribution<double> normal(mean, spread);
  Array<T> array(count);
  for (T& x : array) x = Encode<T>(normal(random));
  return array;
}

template <class T>
Array<T> Forward(const Activation& f, const Array<T>& x) {
  Array<T> y(x.size());
  forward(f, On(x), On(y));
  return y;
}

template <class T>
Array<T> Derivative(const Activation& f, const Array<T>& x) {
  Array<T> y(x.size(), Encode<T>(1));
  backward(f, On(x), On(y), On(y));
  return y;
}

template <class T>
bool SameBits(const T* a, const T* b, size_t count) {
  return std::memcmp(static_cast<const void*>(a), static_cast<const void*>(b), count * sizeof(T)) ==
         0;
}

template <class T>
bool SameBits(const Array<T>& a, const Array<T>& b) {
  return a.size() == b.size() && SameBits(a.data(), b.data(), a.size());
}

// Every activation with its defaults, then parameters that reach other branches.
inline std::vector<Activation> Activations() {
  std::vector<Activation> all;
  for (int kind = 0; selfgate_name(kind) != nullptr; ++kind)
    all.push_back(parse(selfgate_name(kind)));
  all.insert(all.end(),
             {swish(1.702), swish(-0.3), swish(0), swish(1e-36), swish(1e30), hardsigmoid(0.2),
              hardsigmoid(-0.7, 0.1), hardsigmoid(0, 0.25), leaky_relu(0), leaky_relu(-2.5)});
  return all;
}

inline std::string Describe(const Activation& f) {
  return selfgate_name(f.kind) + ("(" + testing::PrintToString(f.parameters[0]) + ")");
}

// Whether `got` is `truth` to within `bound` and the rounding to T.
template <class T>
bool Within(T got, Real truth, Real bound) {
  const Real value = Decode(got);
  if (sizeof(T) == 2) bound += 0.51L * Ulp(truth, kDigits<T>, kSmallestNormal<T>);
  if (std::isinf(value)) return value * truth > 0 && std::abs(truth) + bound > kLargest<T>;
  if (value == 0 && std::abs(truth) < std::numeric_limits<Computed<T>>::min()) return true;
  return std::abs(value - truth) <= bound;
}

// Runs `body` on each instruction set, or once on another device.
template <class Body>
void ForEachTarget(Body body) {
  const int last = DeviceUnderTest() == SELFGATE_CPU ? 8 : 0;
  for (int k = last; k >= 0; --k) {
    const char* target = selfgate_supported_target(k);
    if (target == nullptr) continue;
    check(selfgate_set_target(target));
    SCOPED_TRACE(target);
    body();
  }
}

using Formats = testing::Types<float, double, f16, bf16>;

}  // namespace selfgate::test
