// What every formula is written in.
//
// A formula is a template over a value type V, which is a bundle of SIMD vectors (cpu/lanes.h) or
// one number (cuda/scalar.h). V converts from a constant, and has + - * /, comparisons, MulAdd,
// NegMulAdd, Abs, CopySign, AtLeast, AtMost, IsNaN, IfThenElse and Pow2. kDividesExactly says
// whether its quotients are correctly rounded.
#pragma once

#include <limits>

#ifdef __CUDACC__
#define SELFGATE_INLINE __host__ __device__ __forceinline__
#else
#define SELFGATE_INLINE inline __attribute__((always_inline))
#endif

namespace selfgate::math {

// The format that a result is rounded to. 16-bit results need shorter polynomials.
enum class Precision { kHalf, kSingle, kDouble };

// A wide formula takes any input. A core formula is faster, and holds while the exponent is in
// range. Both give the same bits there, because the wide one only adds clamps and powers of two.
template <Precision P, bool Wide>
struct Mode {
  static constexpr Precision kPrecision = P;
  static constexpr bool kWide = Wide;
};

inline constexpr double kInfinity = std::numeric_limits<double>::infinity();
inline constexpr int kMaxParameters = 2;

struct Parameter {
  const char* name = nullptr;
  double preset = 0;
};

// What the bindings and the command line say about an activation.
struct Description {
  const char* name;
  const char* formula;
  const char* aliases = "";  // Separated by spaces.
  Parameter parameters[kMaxParameters] = {};
};

// The base of an activation made of straight pieces. It defines Value and Derivative.
struct Piecewise {
  static constexpr bool kSmooth = false;
  struct Nothing {};

  SELFGATE_INLINE explicit Piecewise(const double* /*parameters*/ = nullptr) {}
};

// Coefficients run from the constant term up.
template <class V, class... Higher>
SELFGATE_INLINE V Horner(V x, double constant, Higher... higher) {
  if constexpr (sizeof...(higher) == 0) {
    return constant;
  } else {
    return MulAdd(Horner(x, higher...), x, constant);
  }
}

// A result chosen by comparisons would otherwise lose a NaN input.
template <class V>
SELFGATE_INLINE V KeepNaN(V x, V result) {
  return IfThenElse(IsNaN(x), x, result);
}

}  // namespace selfgate::math
