// Asks PyTorch whether a call may read raw memory. From Python, that took as long as the call.
#include "torch_state.h"

#include <algorithm>
#include <vector>

#include "api/errors.h"
#include "array.h"

namespace selfgate::python {
namespace {

// All of these live as long as PyTorch does.
struct Questions {
  std::vector<nb::handle> watchers, types, dtypes;
  nb::handle has_function_mode, function_mode_watches, is_functional, forward_ad;
  nb::handle level, dtype, is_cpu, is_cuda, is_neg;
  bool takes_cuda = false;
};

Questions ask;

std::vector<nb::handle> Kept(nb::handle items) {
  std::vector<nb::handle> kept;
  for (const nb::handle item : items) kept.push_back(item.inc_ref());
  return kept;
}

bool IsTrue(const nb::object& answer) { return PyObject_IsTrue(answer.ptr()) == 1; }

bool IsAmong(nb::handle item, const std::vector<nb::handle>& items) {
  return std::ranges::any_of(items, [&](nb::handle each) { return each.is(item); });
}

// PyTorch's ops know what a ZeroTensor or a functional wrapper stands for, but crash on a storage
// that was freed, as a sharded weight's is between uses.
bool HasStridedMemory(nb::handle x) {
  dlpack::Tensor tensor;
  if (!TorchArray::Borrow(x, tensor)) {
    PyErr_Clear();
    return false;
  }
  if (!LacksMemory(x, tensor)) return true;
  if (IsTrue(x.attr("_is_zerotensor")()) || IsTrue(ask.is_functional(x))) return false;
  Fail(SELFGATE_BAD_ARGUMENT, "a tensor of shape ",
       Listed{{tensor.shape, static_cast<size_t>(tensor.ndim)}},
       " has no memory: its storage was freed");
}

}  // namespace

void ConnectTorchState(nb::handle torch, nb::handle function_mode_watches, bool takes_cuda) {
  const auto kept = [](nb::object object) { return object.release(); };
  const auto name = [](const char* text) { return nb::handle(PyUnicode_InternFromString(text)); };
  const nb::object core = torch.attr("_C");
  ask = {Kept(nb::make_tuple(core.attr("_are_functorch_transforms_active"),
                             core.attr("_len_torch_dispatch_stack"), core.attr("_is_tracing"))),
         Kept(nb::make_tuple(torch.attr("Tensor"), torch.attr("nn").attr("Parameter"))),
         Kept(nb::make_tuple(torch.attr("float32"), torch.attr("bfloat16"), torch.attr("float16"),
                             torch.attr("float64"))),
         kept(core.attr("_is_torch_function_mode_enabled")),
         function_mode_watches.inc_ref(),
         kept(torch.attr("_is_functional_tensor")),
         kept(torch.attr("autograd").attr("forward_ad")),
         name("_current_level"),
         name("dtype"),
         name("is_cpu"),
         name("is_cuda"),
         name("is_neg"),
         takes_cuda};
}

bool IsPlainTensor(nb::handle x) {
  const auto has = [&](nb::handle flag) { return IsTrue(nb::getattr(x, flag)); };
  return IsAmong(x.type(), ask.types) && IsAmong(nb::getattr(x, ask.dtype), ask.dtypes) &&
         (has(ask.is_cpu) || (ask.takes_cuda && has(ask.is_cuda))) && HasStridedMemory(x) &&
         !IsTrue(x.attr(ask.is_neg)());
}

bool RunsEagerly(nb::handle x) {
  return std::ranges::none_of(ask.watchers, [](nb::handle active) { return IsTrue(active()); }) &&
         !(IsTrue(ask.has_function_mode()) && IsTrue(ask.function_mode_watches())) &&
         nb::cast<int>(nb::getattr(ask.forward_ad, ask.level)) < 0 && IsPlainTensor(x);
}

}  // namespace selfgate::python
