// selfgate: fast, accurate activation functions. This is the C++20 interface; docs/api.md explains
// it, and selfgate.h documents each form. A failure throws selfgate::Error.
#pragma once

#include <selfgate/selfgate.h>

#include <algorithm>
#include <concepts>
#include <cstdint>
#include <initializer_list>
#include <ranges>
#include <span>
#include <stdexcept>
#include <string>
#include <type_traits>
#include <utility>

namespace selfgate {

using Activation = selfgate_activation;
using Context = selfgate_context;
using BatchNorm = selfgate_batch_norm;

inline constexpr Activation silu{SELFGATE_SILU, {}};
inline constexpr Activation hardswish{SELFGATE_HARDSWISH, {}};
inline constexpr Activation sigmoid{SELFGATE_SIGMOID, {}};
inline constexpr Activation tanh{SELFGATE_TANH, {}};
inline constexpr Activation gelu{SELFGATE_GELU, {}};
inline constexpr Activation gelu_tanh{SELFGATE_GELU_TANH, {}};
inline constexpr Activation mish{SELFGATE_MISH, {}};
inline constexpr Activation softplus{SELFGATE_SOFTPLUS, {}};
inline constexpr Activation relu{SELFGATE_RELU, {}};
inline constexpr Activation relu6{SELFGATE_RELU6, {}};
constexpr Activation swish(double beta = 1) { return {SELFGATE_SWISH, {beta}}; }
constexpr Activation leaky_relu(double slope = 0.01) { return {SELFGATE_LEAKY_RELU, {slope}}; }
constexpr Activation hardsigmoid(double slope = 1.0 / 6, double offset = 0.5) {
  return {SELFGATE_HARDSIGMOID, {slope, offset}};
}

class SELFGATE_API Error : public std::runtime_error {
 public:
  Error(selfgate_status status, const std::string& message)
      : std::runtime_error(message), status_(status) {}

  selfgate_status status() const { return status_; }

 private:
  selfgate_status status_;
};

// Storage for the 16-bit formats.
struct f16 {
  uint16_t bits;
};
struct bf16 {
  uint16_t bits;
};

// Specialise this to pass arrays of your own half-precision type.
template <class T>
inline constexpr int dtype_of = -1;
template <>
inline constexpr int dtype_of<float> = SELFGATE_F32;
template <>
inline constexpr int dtype_of<double> = SELFGATE_F64;
template <>
inline constexpr int dtype_of<f16> = SELFGATE_F16;
template <>
inline constexpr int dtype_of<bf16> = SELFGATE_BF16;
template <>
inline constexpr int dtype_of<int8_t> = SELFGATE_I8;
template <>
inline constexpr int dtype_of<uint8_t> = SELFGATE_U8;

template <class T>
concept Element = (dtype_of<std::remove_const_t<T>> >= 0);

template <class R>
concept ElementRange = std::ranges::contiguous_range<R> && Element<std::ranges::range_value_t<R>>;

inline void check(selfgate_status status) {
  if (status != SELFGATE_OK) throw Error(status, selfgate_last_error());
}

// An array that the caller owns. The view keeps its own copy of the shape and strides.
class View : public selfgate_view {
 public:
  // A span, vector or array, as one dimension. Const elements make it read-only.
  template <ElementRange R>
  // NOLINTNEXTLINE(bugprone-forwarding-reference-overload): a View is no range.
  View(R&& range) : View(std::ranges::data(range), {std::ranges::ssize(range)}) {}

  // Strides are in elements. Leave them out for row-major order.
  template <Element T>
  View(T* first, std::initializer_list<int64_t> extents, std::initializer_list<int64_t> steps = {})
      : View(first, std::span(extents), std::span(steps)) {}

  template <Element T>
  View(T* first, std::span<const int64_t> extents, std::span<const int64_t> steps = {})
      : View(describe(first, extents, steps)) {}

  View(const selfgate_view& view) : selfgate_view(view) { own_layout(); }
  View(const View& other) : selfgate_view(other) { own_layout(); }

  View& operator=(const View& other) {
    if (this == &other) return *this;
    selfgate_view::operator=(other);
    own_layout();
    return *this;
  }

  // The same view, of memory on a GPU.
  View on_cuda(int index = 0) const {
    View result = *this;
    result.device = SELFGATE_CUDA;
    result.device_index = index;
    return result;
  }

 private:
  template <class T>
  static selfgate_view describe(T* first, std::span<const int64_t> extents,
                                std::span<const int64_t> steps) {
    if (!steps.empty() && steps.size() != extents.size()) {
      throw Error(SELFGATE_BAD_SHAPE, "a view has " + std::to_string(extents.size()) +
                                          " extents but " + std::to_string(steps.size()) +
                                          " strides");
    }
    return {const_cast<std::remove_const_t<T>*>(first),
            dtype_of<std::remove_const_t<T>>,
            static_cast<int32_t>(extents.size()),
            extents.data(),
            steps.empty() ? nullptr : steps.data(),
            SELFGATE_CPU,
            0,
            std::is_const_v<T>};
  }

  void own_layout() {
    if (rank > SELFGATE_MAX_RANK) {
      throw Error(SELFGATE_BAD_SHAPE, "a view has rank " + std::to_string(rank) + ", above 64");
    }
    if (shape != nullptr) shape = std::copy_n(shape, rank, shape_) - std::max(rank, 0);
    if (strides != nullptr) strides = std::copy_n(strides, rank, strides_) - std::max(rank, 0);
  }

  int64_t shape_[SELFGATE_MAX_RANK];
  int64_t strides_[SELFGATE_MAX_RANK];
};

struct Quantization {
  std::span<const double> scale;
  std::span<const int32_t> zero;

  operator selfgate_quantization() const {
    return {scale.data(), std::ssize(scale), zero.data(), std::ssize(zero)};
  }
};

inline Activation parse(const std::string& name) {
  Activation f;
  check(selfgate_parse(name.c_str(), &f));
  return f;
}

inline void forward(const Activation& f, const View& x, const View& y,
                    const Context& context = {}) {
  check(selfgate_forward(&f, &x, &y, &context));
}

inline void backward(const Activation& f, const View& x, const View& dy, const View& dx,
                     const Context& context = {}) {
  check(selfgate_backward(&f, &x, &dy, &dx, &context));
}

inline void gated(const Activation& f, const View& gate, const View& up, const View& y,
                  const Context& context = {}) {
  check(selfgate_gated(&f, &gate, &up, &y, &context));
}

inline void gated_backward(const Activation& f, const View& gate, const View& up, const View& dy,
                           const View& dgate, const View& dup, const Context& context = {}) {
  check(selfgate_gated_backward(&f, &gate, &up, &dy, &dgate, &dup, &context));
}

inline std::pair<View, View> halves(const View& packed, int axis = -1) {
  int64_t storage[2 * SELFGATE_MAX_RANK];
  selfgate_view first;
  selfgate_view second;
  check(selfgate_halves(&packed, axis, storage, &first, &second));
  return {first, second};
}

inline void affine_forward(const Activation& f, const View& x, const View& scale, const View& shift,
                           int axis, const View& y, const Context& context = {}) {
  check(selfgate_affine_forward(&f, &x, &scale, &shift, axis, &y, &context));
}

inline void affine_backward(const Activation& f, const View& x, const View& scale,
                            const View& shift, int axis, const View& dy, const View& dx,
                            const View& dscale, const View& dshift, const Context& context = {}) {
  check(
      selfgate_affine_backward(&f, &x, &scale, &shift, axis, &dy, &dx, &dscale, &dshift, &context));
}

inline void swish_forward(const View& x, const View& beta, int axis, const View& y,
                          const Context& context = {}) {
  check(selfgate_swish_forward(&x, &beta, axis, &y, &context));
}

inline void swish_backward(const View& x, const View& beta, int axis, const View& dy,
                           const View& dx, const View& dbeta, const Context& context = {}) {
  check(selfgate_swish_backward(&x, &beta, axis, &dy, &dx, &dbeta, &context));
}

inline void batch_norm_forward(const Activation& f, const View& x, const BatchNorm& norm,
                               const View& y, const Context& context = {}) {
  check(selfgate_batch_norm_forward(&f, &x, &norm, &y, &context));
}

inline void batch_norm_backward(const Activation& f, const View& x, const BatchNorm& norm,
                                const View& dy, const View& dx, const View& dweight,
                                const View& dbias, const Context& context = {}) {
  check(selfgate_batch_norm_backward(&f, &x, &norm, &dy, &dx, &dweight, &dbias, &context));
}

inline void quantized_forward(const Activation& f, const View& q, const Quantization& in,
                              const Quantization& out, int axis, const View& y,
                              const Context& context = {}) {
  const selfgate_quantization from = in;
  const selfgate_quantization to = out;
  check(selfgate_quantized_forward(&f, &q, &from, &to, axis, &y, &context));
}

inline void set_num_threads(int count) { check(selfgate_set_num_threads(count)); }

}  // namespace selfgate
