// Each form on Python objects. A is AnyArray or TorchArray; an output of None is allocated.
#pragma once

#include <optional>

#include "api/checks.h"
#include "api/errors.h"
#include "array.h"

namespace selfgate::python {

template <class A>
struct Forms {
  using Axis = std::optional<int>;

  static nb::object Forward(const Activation& f, nb::handle input, nb::handle out) {
    const A x(input, "x");
    const A y(out, "out", x);
    const Context context = x.context();
    Run(x, [&] { return selfgate_forward(&f, &x, &y, &context); });
    return y.Written();
  }

  static nb::object Backward(const Activation& f, nb::handle input, nb::handle gradient,
                             nb::handle out) {
    const A x(input, "x"), dy(gradient, "dy");
    const A dx(out, "out", x);
    const Context context = x.context();
    Run(x, [&] { return selfgate_backward(&f, &x, &dy, &dx, &context); });
    return dx.Written();
  }

  // With `up` None, `gate` is packed.
  static nb::object Gated(const Activation& f, nb::handle first, nb::handle second, nb::handle out,
                          int axis, bool gate_first) {
    if (second.is_none()) {
      const auto [gate, up] = Halves(first, axis, gate_first);
      return Gated(f, gate, up, out, axis, true);
    }
    const A gate(first, "gate"), up(second, "up");
    const A y(out, "out", gate);
    const Context context = gate.context();
    Run(gate, [&] { return selfgate_gated(&f, &gate, &up, &y, &context); });
    return y.Written();
  }

  // Returns (dgate, dup), or one packed gradient.
  static nb::object GatedBackward(const Activation& f, nb::handle first, nb::handle second,
                                  nb::handle gradient, nb::handle out, int axis, bool gate_first) {
    if (second.is_none()) {
      const A whole(out, "out", A(first, "packed"));
      const auto [gate, up] = Halves(first, axis, gate_first);
      const auto [dgate, dup] = Halves(whole.object(), axis, gate_first);
      GatedBackward(f, gate, up, gradient, nb::make_tuple(dgate, dup), axis, true);
      return whole.Written();
    }
    if (!out.is_none() && !(nb::isinstance<nb::tuple>(out) && nb::len(out) == 2)) {
      Fail(SELFGATE_BAD_DTYPE, "out is a ", nb::inst_name(out).c_str(), "; expected (dgate, dup)");
    }
    const A gate(first, "gate"), up(second, "up"), dy(gradient, "dy");
    const A dgate(out.is_none() ? nb::none() : nb::object(out[0]), "dgate", gate);
    const A dup(out.is_none() ? nb::none() : nb::object(out[1]), "dup", gate);
    const Context context = gate.context();
    Run(gate, [&] { return selfgate_gated_backward(&f, &gate, &up, &dy, &dgate, &dup, &context); });
    return nb::make_tuple(dgate.Written(), dup.Written());
  }

  static nb::object Affine(const Activation& f, nb::handle input, nb::handle scales,
                           nb::handle shifts, Axis given, nb::handle out) {
    const A x(input, "x");
    const A scale(A::AsParameter(scales), "scale"), shift(A::AsParameter(shifts), "shift");
    const int axis = ChannelAxis(x, {{"scale", &scale}, {"shift", &shift}}, given);
    const A y(out, "out", x);
    const Context context = x.context();
    Run(x, [&] { return selfgate_affine_forward(&f, &x, &scale, &shift, axis, &y, &context); });
    return y.Written();
  }

  static nb::tuple AffineBackward(const Activation& f, nb::handle input, nb::handle scales,
                                  nb::handle shifts, nb::handle gradient, Axis given) {
    const A x(input, "x"), dy(gradient, "dy");
    const A scale(A::AsParameter(scales), "scale"), shift(A::AsParameter(shifts), "shift");
    const int axis = ChannelAxis(x, {{"scale", &scale}, {"shift", &shift}}, given);
    const A dx(nb::none(), "dx", x);
    const A dscale(nb::none(), "dscale", scale), dshift(nb::none(), "dshift", shift);
    const Context context = x.context();
    Run(x, [&] {
      return selfgate_affine_backward(&f, &x, &scale, &shift, axis, &dy, &dx, &dscale, &dshift,
                                      &context);
    });
    return nb::make_tuple(dx.object(), dscale.object(), dshift.object());
  }

  static nb::object Swish(nb::handle input, nb::handle betas, nb::handle out, Axis given) {
    if (PyFloat_Check(betas.ptr()) || PyLong_Check(betas.ptr())) {
      return Forward(swish(nb::cast<double>(betas)), input, out);
    }
    const A x(input, "x"), beta(A::AsParameter(betas), "beta");
    const int axis = ChannelAxis(x, {{"beta", &beta}}, given);
    const A y(out, "out", x);
    const Context context = x.context();
    Run(x, [&] { return selfgate_swish_forward(&x, &beta, axis, &y, &context); });
    return y.Written();
  }

  static nb::tuple SwishBackward(nb::handle input, nb::handle betas, nb::handle gradient,
                                 Axis given) {
    const A x(input, "x"), beta(A::AsParameter(betas), "beta"), dy(gradient, "dy");
    const int axis = ChannelAxis(x, {{"beta", &beta}}, given);
    const A dx(nb::none(), "dx", x), dbeta(nb::none(), "dbeta", beta);
    const Context context = x.context();
    Run(x, [&] { return selfgate_swish_backward(&x, &beta, axis, &dy, &dx, &dbeta, &context); });
    return nb::make_tuple(dx.object(), dbeta.object());
  }

  // A parameter shaped to broadcast, as [C, 1, 1] is, shows its own axis. A flat one does not, and
  // a guess would be silently wrong whenever two axes are equally long.
  static int ChannelAxis(const selfgate_view& x, std::initializer_list<Named> parameters,
                         Axis axis) {
    for (const auto& [name, view] : parameters) {
      if (SizeOf(*view) == 1) continue;
      if (view->rank == 1) {
        if (axis || x.rank == 1) continue;
        Fail(SELFGATE_BAD_SHAPE, name, " has ", view->shape[0],
             " values; pass axis to say where the channels are");
      }
      const auto longest = std::ranges::max_element(ShapeOf(*view)) - ShapeOf(*view).begin();
      const int shown = static_cast<int>(longest) - view->rank;
      if (axis && CheckAxis({"x", &x}, *axis) != shown + x.rank) {
        Fail(SELFGATE_BAD_SHAPE, name, " has shape ", Listed{ShapeOf(*view)},
             ", which does not lie along axis ", *axis);
      }
      axis = shown;
    }
    return axis.value_or(0);
  }

 private:
  // Slices through the array's own library, so that a new output can be made like one.
  static std::pair<nb::object, nb::object> Halves(nb::handle input, int axis, bool gate_first) {
    const A packed(input, "packed");
    axis = CheckAxis({"packed", &packed}, axis);
    const int64_t half = halves(static_cast<const selfgate_view&>(packed), axis).first.shape[axis];
    const auto slice = [&](int64_t start) -> nb::object {
      nb::list index;
      for (int k = 0; k < axis; ++k) index.append(nb::slice(nb::none(), nb::none(), nb::none()));
      index.append(nb::slice(start, start + half));
      return packed.object()[nb::tuple(index)];
    };
    return {slice(gate_first ? 0 : half), slice(gate_first ? half : 0)};
  }
};

}  // namespace selfgate::python
