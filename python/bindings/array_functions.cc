// The functions of `selfgate` itself, on NumPy and DLPack arrays.
#include <nanobind/stl/optional.h>
#include <nanobind/stl/vector.h>

#include "api/names.h"
#include "bindings.h"
#include "forms.h"

namespace selfgate::python {
namespace {

using namespace nb::literals;
using On = Forms<AnyArray>;
using Axis = On::Axis;
using Kwargs = const nb::kwargs&;
using nb::handle;

auto Out() { return "out"_a = nb::none(); }

void BindOneActivation(nb::module_& module, const Activation& preset) {
  const math::Description& description = DescriptionOf(preset);
  const char* name = description.name;
  const auto [first, second] = description.parameters;
  std::string arguments = "x: object";
  for (const math::Parameter& each : description.parameters) {
    if (each.name != nullptr) arguments += Concat(", ", each.name, ": float = ", each.preset);
  }
  const nb::sig signature = Signature(name, arguments + ", out: object = None");
  const int kind = preset.kind;
  if (first.name == nullptr) {
    module.def(
        name, [preset](handle x, handle out) { return On::Forward(preset, x, out); }, "x"_a, Out(),
        signature, description.formula);
  } else if (second.name == nullptr) {
    module.def(
        name,
        [kind](handle x, double a, handle out) {
          return On::Forward({kind, {a}}, x, out);
        },
        "x"_a, nb::arg(first.name) = first.preset, Out(), signature, description.formula);
  } else {
    module.def(
        name,
        [kind](handle x, double a, double b, handle out) {
          return On::Forward({kind, {a, b}}, x, out);
        },
        "x"_a, nb::arg(first.name) = first.preset, nb::arg(second.name) = second.preset, Out(),
        signature, description.formula);
  }
}

void BindPlain(nb::module_& module) {
  for (int kind = 0; kind < math::Activations::kCount; ++kind) {
    if (kind != SELFGATE_SWISH) BindOneActivation(module, PresetOf(kind));
  }
  module.def(
      "forward",
      [](handle f, handle x, handle out, Kwargs more) {
        return On::Forward(ToActivation(f, more), x, out);
      },
      "activation"_a, "x"_a, Out(), "parameters"_a,
      Signature("forward",
                "activation: str | Activation, x: object, out: object = None, **parameters: float"),
      "f(x), for an activation given by name.");
  module.def(
      "backward",
      [](handle f, handle x, handle dy, handle out, Kwargs more) {
        return On::Backward(ToActivation(f, more), x, dy, out);
      },
      "activation"_a, "x"_a, "dy"_a, Out(), "parameters"_a,
      Signature("backward",
                "activation: str | Activation, x: object, dy: object, out: object = None, "
                "**parameters: float"),
      "f'(x) * dy");
}

void BindGated(nb::module_& module) {
  const std::string packing = "out: object = None, axis: int = -1, gate_first: bool = True";
  const std::string arrays = "gate: object, up: object = None, " + packing;
  module.def(
      "gated",
      [](handle f, handle gate, handle up, handle out, int axis, bool gate_first, Kwargs more) {
        return On::Gated(ToActivation(f, more), gate, up, out, axis, gate_first);
      },
      "activation"_a, "gate"_a, "up"_a = nb::none(), Out(), "axis"_a = -1, "gate_first"_a = true,
      "parameters"_a,
      Signature("gated", "activation: str | Activation, " + arrays + ", **parameters: float"),
      "f(gate) * up. Without `up`, they are the two halves of `gate` along `axis`.");
  for (const auto& [name, activation] :
       {std::pair{"swiglu", silu}, {"geglu", gelu}, {"reglu", relu}}) {
    module.def(
        name,
        [f = activation](handle gate, handle up, handle out, int axis, bool gate_first) {
          return On::Gated(f, gate, up, out, axis, gate_first);
        },
        "gate"_a, "up"_a = nb::none(), Out(), "axis"_a = -1, "gate_first"_a = true,
        Signature(name, arrays),
        Concat(DescriptionOf(activation).name, "(gate) * up. See `gated`.").c_str());
  }
  module.def(
      "gated_backward",
      [](handle f, handle gate, handle up, handle dy, handle out, int axis, bool gate_first,
         Kwargs more) {
        return On::GatedBackward(ToActivation(f, more), gate, up, dy, out, axis, gate_first);
      },
      "activation"_a, "gate"_a, "up"_a.none(), "dy"_a, Out(), "axis"_a = -1, "gate_first"_a = true,
      "parameters"_a,
      Signature("gated_backward",
                "activation: str | Activation, gate: object, up: object, dy: object, " + packing +
                    ", **parameters: float"),
      "(dgate, dup) in one pass. With `up` None, `gate` is packed and so is the one result.");
}

void BindPerChannel(nb::module_& module) {
  const std::string line =
      "activation: str | Activation, x: object, scale: object, shift: object, ";
  module.def(
      "swish", On::Swish, "x"_a, "beta"_a = 1.0, Out(), "axis"_a = nb::none(),
      Signature("swish",
                "x: object, beta: object = 1.0, out: object = None, axis: int | None = None"),
      "x * sigmoid(beta * x), with one beta or one per channel along `axis`.");
  module.def(
      "swish_backward", On::SwishBackward, "x"_a, "beta"_a, "dy"_a, "axis"_a = nb::none(),
      Signature("swish_backward", "x: object, beta: object, dy: object, axis: int | None = None"),
      "(dx, dbeta) in one pass.");
  module.def(
      "affine",
      [](handle f, handle x, handle scale, handle shift, Axis axis, handle out, Kwargs more) {
        return On::Affine(ToActivation(f, more), x, scale, shift, axis, out);
      },
      "activation"_a, "x"_a, "scale"_a, "shift"_a, "axis"_a = nb::none(), Out(), "parameters"_a,
      Signature("affine",
                line + "axis: int | None = None, out: object = None, **parameters: float"),
      "f(scale * x + shift), with one scale and shift or one per channel along `axis`.");
  module.def(
      "affine_backward",
      [](handle f, handle x, handle scale, handle shift, handle dy, Axis axis, Kwargs more) {
        return On::AffineBackward(ToActivation(f, more), x, scale, shift, dy, axis);
      },
      "activation"_a, "x"_a, "scale"_a, "shift"_a, "dy"_a, "axis"_a = nb::none(), "parameters"_a,
      Signature("affine_backward",
                line + "dy: object, axis: int | None = None, **parameters: float"),
      "(dx, dscale, dshift) in one pass.");
}

// One number or a sequence of them, on the host.
template <class T>
std::vector<T> Numbers(handle given, const char* name, Axis axis) {
  const nb::object plain =
      nb::hasattr(given, "tolist") ? given.attr("tolist")() : nb::borrow(given);
  std::vector<T> numbers(1);
  if (!nb::try_cast(plain, numbers[0]) && !nb::try_cast(plain, numbers)) {
    Fail(SELFGATE_BAD_DTYPE, name, " is ", std::string(nb::repr(given).c_str()).substr(0, 80),
         "; expected ", std::is_integral_v<T> ? "an integer" : "a number",
         " or a flat sequence of them");
  }
  if (numbers.size() > 1 && !axis) {
    Fail(SELFGATE_BAD_SHAPE, name, " has ", numbers.size(),
         " values; pass axis to say where the channels are");
  }
  return numbers;
}

nb::object QuantizedForward(handle name, handle input, handle in_scale, handle in_zero,
                            handle out_scale, handle out_zero, Axis axis, handle out, Kwargs more) {
  const Activation f = ToActivation(name, more);
  const AnyArray q(input, "q");
  const AnyArray y(out, "out", q);
  const std::vector<double> scales[] = {Numbers<double>(in_scale, "in_scale", axis),
                                        Numbers<double>(out_scale, "out_scale", axis)};
  const std::vector<int32_t> zeros[] = {Numbers<int32_t>(in_zero, "in_zero", axis),
                                        Numbers<int32_t>(out_zero, "out_zero", axis)};
  const selfgate_quantization from = Quantization{scales[0], zeros[0]};
  const selfgate_quantization to = Quantization{scales[1], zeros[1]};
  const Context context = q.context();
  Run(q, [&] {
    return selfgate_quantized_forward(&f, &q, &from, &to, axis.value_or(0), &y, &context);
  });
  return y.Written();
}

}  // namespace

void BindArrayFunctions(nb::module_& module) {
  BindPlain(module);
  BindGated(module);
  BindPerChannel(module);
  module.def(
      "quantized_forward", QuantizedForward, "activation"_a, "q"_a, "in_scale"_a, "in_zero"_a,
      "out_scale"_a, "out_zero"_a, "axis"_a = nb::none(), Out(), "parameters"_a,
      Signature("quantized_forward",
                "activation: str | Activation, q: object, in_scale: object, in_zero: object, "
                "out_scale: object, out_zero: object, axis: int | None = None, out: object = None, "
                "**parameters: float"),
      "round(f((q - in_zero) * in_scale) / out_scale) + out_zero, saturated, on int8 or uint8.");
}

}  // namespace selfgate::python
