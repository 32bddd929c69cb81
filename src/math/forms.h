// What each form computes for one element. The back ends supply the loops.
#pragma once

#include "math/activations/swish.h"
#include "math/exponential.h"

namespace selfgate::math {

enum class Form { kForward, kBackward, kGated, kGatedBackward };
inline constexpr int kFormCount = 4;
inline constexpr int kMaxOperands = 5;

template <int Inputs, int Outputs>
struct FormBase {
  static constexpr int kInputs = Inputs;
  static constexpr int kOutputs = Outputs;

  // The activation that applies to this element.
  template <class F, class V>
  static SELFGATE_INLINE const F& Bind(const F& f, const V* /*in*/) {
    return f;
  }

  // A bound on what the activation's result is multiplied by.
  template <class V>
  static SELFGATE_INLINE V Weight(const V* in) {
    if constexpr (Inputs == 1) return 1;
    if constexpr (Inputs == 2) return Abs(in[1]);
    if constexpr (Inputs == 3) return AtLeast(Abs(in[1]), 1) * Abs(in[2]);
  }
};

// x -> y
struct Forward : FormBase<1, 1> {
  template <class F, class E, class V>
  static SELFGATE_INLINE void Finish(const F& f, const E& e, const V* in, V* out) {
    out[0] = f.Value(e, in[0]);
  }
};

// x, dy -> dx
struct Backward : FormBase<2, 1> {
  template <class F, class E, class V>
  static SELFGATE_INLINE void Finish(const F& f, const E& e, const V* in, V* out) {
    out[0] = f.Derivative(e, in[0]) * in[1];
  }
};

// gate, up -> y
struct Gated : FormBase<2, 1> {
  template <class F, class E, class V>
  static SELFGATE_INLINE void Finish(const F& f, const E& e, const V* in, V* out) {
    out[0] = f.Value(e, in[0]) * in[1];
  }
};

// gate, up, dy -> dgate, dup
struct GatedBackward : FormBase<3, 2> {
  template <class F, class E, class V>
  static SELFGATE_INLINE void Finish(const F& f, const E& e, const V* in, V* out) {
    // up · dy could overflow where the derivative is small enough to bring it back.
    out[0] = f.Derivative(e, in[0]) * in[2] * in[1];
    out[1] = f.Value(e, in[0]) * in[2];
  }
};

// Swish with a β for each element, which comes second among the inputs.
template <class Plain>
struct WithBeta : Plain {
  static constexpr int kInputs = Plain::kInputs + 1;

  template <class F, class V>
  static SELFGATE_INLINE Swish<V> Bind(const F& /*f*/, const V* in) {
    return Swish<V>(in[1]);
  }

  template <class V>
  static SELFGATE_INLINE V Weight(const V* in) {
    return kInputs == 2 ? V(1) : Abs(in[kInputs - 1]);
  }
};

// x, β -> y
using BetaForward = WithBeta<Forward>;

// x, β, dy -> dx, and this element's share of dβ
struct BetaBackward : WithBeta<FormBase<2, 2>> {
  template <class E, class V>
  static SELFGATE_INLINE void Finish(const Swish<V>& f, const E& e, const V* in, V* out) {
    out[0] = f.Derivative(e, in[0]) * in[2];
    out[1] = f.BetaDerivative(e, in[0]) * in[2];
  }
};

// A form for any input, in one step.
template <class Shape, Precision kPrecision, class F, class V>
SELFGATE_INLINE void Apply(const F& unbound, const V* in, V* out) {
  auto f = Shape::Bind(unbound, in);
  auto e = Prepare(Mode<kPrecision, true>{}, f, in[0]);
  if constexpr (F::kSmooth) e.weight = Shape::Weight(in);
  Shape::Finish(f, e, in, out);
}

}  // namespace selfgate::math
