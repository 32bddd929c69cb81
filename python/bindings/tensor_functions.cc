// The kernels on plain PyTorch tensors. Only selfgate.torch calls these.
#include <nanobind/stl/optional.h>

#include "bindings.h"
#include "forms.h"
#include "torch_state.h"

namespace selfgate::python {
namespace {

using namespace nb::literals;
using On = Forms<TorchArray>;
using nb::handle;

class Optional {
 public:
  Optional(handle tensor, const char* name) {
    if (!tensor.is_none()) array_.emplace(tensor, name);
  }

  // Absent if `like` is.
  Optional(const Optional& like, const char* name) {
    if (like.array_) array_.emplace(nb::none(), name, *like.array_);
  }

  const selfgate_view* view() const { return array_ ? &*array_ : nullptr; }
  nb::object object() const { return array_ ? array_->object() : nb::none(); }

 private:
  std::optional<TorchArray> array_;
};

// (mean, variance, weight, bias) and the settings that both passes share.
struct Norm {
  TorchArray mean, variance;
  Optional weight, bias;
  BatchNorm settings;

  Norm(const nb::tuple& tensors, bool training, double epsilon)
      : mean(tensors[0], "mean"),
        variance(tensors[1], "variance"),
        weight(tensors[2], "weight"),
        bias(tensors[3], "bias"),
        settings{1,           training ? 1 : 0, epsilon, &mean, &variance, weight.view(),
                 bias.view(), nullptr,          nullptr, 0} {}
};

nb::object BatchNormForward(const Activation& f, handle input, const nb::tuple& tensors,
                            bool training, double epsilon, handle running_mean, handle running_var,
                            double momentum, handle out) {
  const TorchArray x(input, "x");
  const TorchArray y(out, "out", x);
  const Optional mean(running_mean, "running_mean"), variance(running_var, "running_var");
  Norm norm(tensors, training, epsilon);
  norm.settings.running_mean = mean.view();
  norm.settings.running_variance = variance.view();
  norm.settings.momentum = momentum;
  const Context context = x.context();
  Run(x, [&] { return selfgate_batch_norm_forward(&f, &x, &norm.settings, &y, &context); });
  return y.object();
}

nb::tuple BatchNormBackward(const Activation& f, handle input, const nb::tuple& tensors,
                            bool training, double epsilon, handle gradient) {
  const TorchArray x(input, "x"), dy(gradient, "dy");
  const TorchArray dx(nb::none(), "dx", x);
  const Norm norm(tensors, training, epsilon);
  const Optional dweight(norm.weight, "dweight"), dbias(norm.bias, "dbias");
  const Context context = x.context();
  Run(x, [&] {
    return selfgate_batch_norm_backward(&f, &x, &norm.settings, &dy, &dx, dweight.view(),
                                        dbias.view(), &context);
  });
  return nb::make_tuple(dx.object(), dweight.object(), dbias.object());
}

struct Tensors {};

// The stubs cannot name PyTorch's types.
auto Untyped(const char* name) { return Signature(name, "*arguments: typing.Any"); }

}  // namespace

void BindTensorFunctions(nb::module_& module) {
  const auto out = "out"_a = nb::none();
  nb::class_<Tensors>(module, "Tensors", "Internal: the kernels on plain PyTorch tensors.")
      .def_static("connect", TorchArray::Connect, Untyped("connect"))
      .def_static("connect_state", ConnectTorchState, Untyped("connect_state"))
      .def_static("is_plain", IsPlainTensor)
      .def_static("is_unwatched", RunsEagerly)
      // Without named arguments, these take nanobind's quicker way in.
      .def_static(
          "forward", [](const Activation& f, handle x) { return On::Forward(f, x, nb::none()); },
          Untyped("forward"))
      .def_static("forward_into", On::Forward, Untyped("forward_into"))
      .def_static(
          "backward",
          [](const Activation& f, handle x, handle dy) {
            return On::Backward(f, x, dy, nb::none());
          },
          Untyped("backward"))
      .def_static("gated", On::Gated, Untyped("gated"), "f"_a, "gate"_a, "up"_a.none(),
                  "out"_a.none(), "axis"_a, "gate_first"_a)
      .def_static("gated_backward", On::GatedBackward, Untyped("gated_backward"), "f"_a, "gate"_a,
                  "up"_a.none(), "dy"_a, "out"_a.none(), "axis"_a, "gate_first"_a)
      .def_static("swish", On::Swish, Untyped("swish"), "x"_a, "beta"_a, "out"_a.none(), "axis"_a)
      .def_static("swish_backward", On::SwishBackward, Untyped("swish_backward"), "x"_a, "beta"_a,
                  "dy"_a, "axis"_a)
      .def_static("batch_norm", BatchNormForward, Untyped("batch_norm"), "f"_a, "x"_a, "tensors"_a,
                  "training"_a, "eps"_a, "running_mean"_a.none(), "running_var"_a.none(),
                  "momentum"_a, out)
      .def_static("batch_norm_backward", BatchNormBackward, Untyped("batch_norm_backward"));
}

}  // namespace selfgate::python
