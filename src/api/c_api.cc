// The entry points: check the arguments, pick the back end, and turn exceptions into statuses.
#include <selfgate/selfgate.h>

#include <cstdio>
#include <new>

#include "api/batch_norm.h"
#include "api/channel_values.h"
#include "api/channelwise.h"
#include "api/checks.h"
#include "api/elementwise.h"
#include "api/errors.h"
#include "api/names.h"
#include "api/quantized.h"
#include "api/threads.h"

namespace selfgate {

const Backend kCpuBackend{CpuElementwise, CpuAffine, CpuSwish, CpuLookUp,
                          [](const selfgate_view& values, const Context&) {
                            WriteChannelValues(std::vector<double>(SizeOf(values)), &values);
                          }};

namespace {

thread_local char last_error[1024];

selfgate_status Report(selfgate_status status, const char* message) {
  std::snprintf(last_error, sizeof last_error, "%s", message);
  return status;
}

template <class Body>
selfgate_status Guard(Body body) noexcept {
  try {
    const DefaultFloatMode mode;
    body();
    return SELFGATE_OK;
  } catch (const Error& error) {
    return Report(error.status(), error.what());
  } catch (const std::bad_alloc&) {
    return Report(SELFGATE_OUT_OF_MEMORY, "out of memory");
  } catch (const std::exception& error) {
    return Report(SELFGATE_SYSTEM_ERROR, error.what());
  } catch (...) {
    return Report(SELFGATE_SYSTEM_ERROR, "the context's parallel_for threw");
  }
}

template <class T>
T& Required(const char* name, T* pointer) {
  if (pointer == nullptr) Fail(SELFGATE_BAD_ARGUMENT, name, " is null");
  return *pointer;
}

const Context& OrDefault(const Context* context) {
  static constexpr Context kDefault{};
  return context != nullptr ? *context : kDefault;
}

const Backend& BackendOf(const Named& array) {
  if (array.view->device == SELFGATE_CPU) return kCpuBackend;
  if (kCudaBackend != nullptr) return *kCudaBackend;
  Fail(SELFGATE_BAD_DEVICE, array.name, " is on cuda:", array.view->device_index,
       ", but this selfgate was built without SELFGATE_CUDA");
}

const Activation& CheckFloatCall(const Activation* f, const Operands& operands) {
  CheckFloatOperands(operands);
  CheckActivation(f, operands[0]);
  CheckParametersAreSet(*f);
  return *f;
}

Call CallOf(const Activation& f, const Operands& operands, const Layout& layout,
            const Context* context) {
  return {f, operands[0].dtype, operands[0].device_index, layout, OrDefault(context)};
}

selfgate_status Elementwise(const Activation* f, math::Form form, const Operands& operands,
                            const Context* context) {
  return Guard([&] {
    if (TryShortCall(f, form, operands)) return;
    CheckFloatCall(f, operands);
    const Backend& backend = BackendOf(operands.all[0]);
    if (SizeOf(operands[0]) == 0) return;
    const Layout layout(operands);
    backend.elementwise(CallOf(*f, operands, layout, context), form);
  });
}

struct ChannelParameter {
  Named value;
  Named gradient = {"", nullptr};
};

selfgate_status Channelwise(const Activation* f, decltype(Backend::affine) Backend::*form,
                            const Operands& operands, int axis,
                            std::initializer_list<ChannelParameter> parameters,
                            const Context* context) {
  return Guard([&] {
    CheckFloatCall(f, operands);
    const Named& x = operands.all[0];
    const Backend& backend = BackendOf(x);
    ChannelArguments arguments{};
    int64_t channels = 1;
    int k = 0;
    for (const auto& [value, gradient] : parameters) {
      const int64_t count = CheckChannelInput(value, x, axis);
      // Looking at values on a GPU would mean waiting for it.
      if (x.view->device == SELFGATE_CPU) {
        CheckFinite(value.name, ReadChannelValues(*value.view, count), *x.view);
      }
      CheckChannelOutput(gradient, count, operands);
      if (k > 0) CheckApart(gradient, parameters.begin()->gradient);
      for (int out = operands.inputs; out < operands.count; ++out)
        CheckApart(operands.all[out], value);
      channels = std::max(channels, count);
      arguments.values[k] = value;
      arguments.gradients[k++] = gradient.view;
    }
    if (SizeOf(*x.view) == 0) {
      for (const selfgate_view* gradient : arguments.gradients) {
        if (gradient != nullptr) backend.clear(*gradient, OrDefault(context));
      }
      return;
    }
    const Layout layout(operands);
    arguments.channels = layout.ChannelsAlong(axis, channels);
    (backend.*form)(CallOf(*f, operands, layout, context), arguments);
  });
}

constexpr Activation kSwish = swish();

}  // namespace
}  // namespace selfgate

using namespace selfgate;
using math::Form;

const char* selfgate_last_error() { return last_error; }

selfgate_status selfgate_parse(const char* name, selfgate_activation* activation) {
  return Guard([&] { Required("activation", activation) = Parse(&Required("name", name)); });
}

const char* selfgate_name(int32_t kind) {
  return kind >= 0 && kind < math::Activations::kCount ? DescriptionOf({kind, {}}).name : nullptr;
}

selfgate_status selfgate_forward(const selfgate_activation* f, const selfgate_view* x,
                                 const selfgate_view* y, const selfgate_context* context) {
  return Elementwise(f, Form::kForward, {1, 2, {{"x", x}, {"out", y}}}, context);
}

selfgate_status selfgate_backward(const selfgate_activation* f, const selfgate_view* x,
                                  const selfgate_view* dy, const selfgate_view* dx,
                                  const selfgate_context* context) {
  return Elementwise(f, Form::kBackward, {2, 3, {{"x", x}, {"dy", dy}, {"out", dx}}}, context);
}

selfgate_status selfgate_gated(const selfgate_activation* f, const selfgate_view* gate,
                               const selfgate_view* up, const selfgate_view* y,
                               const selfgate_context* context) {
  return Elementwise(f, Form::kGated, {2, 3, {{"gate", gate}, {"up", up}, {"out", y}}}, context);
}

selfgate_status selfgate_gated_backward(const selfgate_activation* f, const selfgate_view* gate,
                                        const selfgate_view* up, const selfgate_view* dy,
                                        const selfgate_view* dgate, const selfgate_view* dup,
                                        const selfgate_context* context) {
  return Elementwise(
      f, Form::kGatedBackward,
      {3, 5, {{"gate", gate}, {"up", up}, {"dy", dy}, {"dgate", dgate}, {"dup", dup}}}, context);
}

selfgate_status selfgate_halves(const selfgate_view* packed, int32_t axis, int64_t* storage,
                                selfgate_view* first, selfgate_view* second) {
  return Guard([&] {
    CheckView({"packed", packed});
    axis = CheckAxis({"packed", packed}, axis);
    if (packed->shape[axis] % 2 != 0) {
      Fail(SELFGATE_BAD_SHAPE, "packed has shape ", Listed{ShapeOf(*packed)}, "; axis ", axis,
           " must have an even length");
    }
    Required("first", first);
    Required("second", second);
    selfgate_view half = *packed;
    int64_t* shape = &Required("storage", storage);
    int64_t* strides = shape + half.rank;
    const bool empty = SizeOf(half) == 0;
    for (int k = 0; k < half.rank; ++k) {
      shape[k] = packed->shape[k] / (k == axis ? 2 : 1);
      strides[k] = empty ? 0 : StrideOf(*packed, k);
    }
    half.shape = shape;
    half.strides = strides;
    *first = *second = half;
    second->data = static_cast<char*>(half.data) + shape[axis] * strides[axis] * ElementSize(half);
  });
}

selfgate_status selfgate_affine_forward(const selfgate_activation* f, const selfgate_view* x,
                                        const selfgate_view* scale, const selfgate_view* shift,
                                        int32_t axis, const selfgate_view* y,
                                        const selfgate_context* context) {
  return Channelwise(f, &Backend::affine, {1, 2, {{"x", x}, {"out", y}}}, axis,
                     {{{"scale", scale}}, {{"shift", shift}}}, context);
}

selfgate_status selfgate_affine_backward(const selfgate_activation* f, const selfgate_view* x,
                                         const selfgate_view* scale, const selfgate_view* shift,
                                         int32_t axis, const selfgate_view* dy,
                                         const selfgate_view* dx, const selfgate_view* dscale,
                                         const selfgate_view* dshift,
                                         const selfgate_context* context) {
  return Channelwise(
      f, &Backend::affine, {2, 3, {{"x", x}, {"dy", dy}, {"dx", dx}}}, axis,
      {{{"scale", scale}, {"dscale", dscale}}, {{"shift", shift}, {"dshift", dshift}}}, context);
}

selfgate_status selfgate_swish_forward(const selfgate_view* x, const selfgate_view* beta,
                                       int32_t axis, const selfgate_view* y,
                                       const selfgate_context* context) {
  return Channelwise(&kSwish, &Backend::swish, {1, 2, {{"x", x}, {"out", y}}}, axis,
                     {{{"beta", beta}}}, context);
}

selfgate_status selfgate_swish_backward(const selfgate_view* x, const selfgate_view* beta,
                                        int32_t axis, const selfgate_view* dy,
                                        const selfgate_view* dx, const selfgate_view* dbeta,
                                        const selfgate_context* context) {
  return Channelwise(&kSwish, &Backend::swish, {2, 3, {{"x", x}, {"dy", dy}, {"dx", dx}}}, axis,
                     {{{"beta", beta}, {"dbeta", dbeta}}}, context);
}

selfgate_status selfgate_batch_norm_forward(const selfgate_activation* f, const selfgate_view* x,
                                            const selfgate_batch_norm* norm, const selfgate_view* y,
                                            const selfgate_context* context) {
  return Guard([&] {
    const Operands operands{1, 2, {{"x", x}, {"out", y}}};
    BatchNormForward(CheckFloatCall(f, operands), operands, Required("norm", norm),
                     OrDefault(context));
  });
}

selfgate_status selfgate_batch_norm_backward(const selfgate_activation* f, const selfgate_view* x,
                                             const selfgate_batch_norm* norm,
                                             const selfgate_view* dy, const selfgate_view* dx,
                                             const selfgate_view* dweight,
                                             const selfgate_view* dbias,
                                             const selfgate_context* context) {
  return Guard([&] {
    const Operands operands{2, 3, {{"x", x}, {"dy", dy}, {"dx", dx}}};
    BatchNormBackward(CheckFloatCall(f, operands), operands, Required("norm", norm),
                      {"dweight", dweight}, {"dbias", dbias}, OrDefault(context));
  });
}

selfgate_status selfgate_quantized_forward(const selfgate_activation* f, const selfgate_view* q,
                                           const selfgate_quantization* in,
                                           const selfgate_quantization* out, int32_t axis,
                                           const selfgate_view* y,
                                           const selfgate_context* context) {
  return Guard([&] {
    const Operands operands{1, 2, {{"q", q}, {"out", y}}};
    CheckByteOperands(operands);
    CheckActivation(f, *q);
    CheckParametersAreSet(*f);
    const Backend& backend = BackendOf(operands.all[0]);
    const std::vector<uint8_t> tables = MakeTables(*f, operands, in, out, axis);
    if (tables.empty()) return;
    const Layout layout(operands);
    backend.look_up(CallOf(*f, operands, layout, context),
                    layout.ChannelsAlong(axis, std::ssize(tables) / 256), tables);
  });
}

int32_t selfgate_num_threads() { return NumThreads(); }

selfgate_status selfgate_set_num_threads(int32_t count) {
  return Guard([&] { SetNumThreads(count); });
}

const char* selfgate_supported_target(int32_t index) {
  const auto& supported = cpu::SupportedKernels();
  return index >= 0 && index < std::ssize(supported) ? supported[index]->name : nullptr;
}

const char* selfgate_target() {
  const char* name = nullptr;
  Guard([&] { name = cpu::ActiveKernels().name; });
  return name;
}

selfgate_status selfgate_set_target(const char* name) {
  return Guard([&] {
    if (cpu::SelectKernels(&Required("name", name))) return;
    std::string known;
    for (const cpu::Kernels* kernels : cpu::SupportedKernels()) known += Concat(' ', kernels->name);
    Fail(SELFGATE_BAD_ARGUMENT, "the target is '", name, "', but this CPU has:", known);
  });
}
