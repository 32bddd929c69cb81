#include "api/checks.h"

#include <algorithm>
#include <cfloat>
#include <cmath>

#include "api/errors.h"
#include "api/names.h"
#include "api/overlap.h"

namespace selfgate {
namespace {

// Far above any memory, and low enough that sums of byte offsets cannot overflow.
constexpr double kMostElements = 0x1p52;

std::string DeviceOf(const selfgate_view& view) {
  return view.device == SELFGATE_CPU ? "cpu" : Concat("cuda:", view.device_index);
}

void CheckFloat(const Named& array) {
  if (IsFloat(*array.view)) return;
  Fail(SELFGATE_BAD_DTYPE, array.name, " has dtype ", kDtypeNames[array.view->dtype],
       "; expected float32, float64, float16 or bfloat16");
}

void CheckSameDevice(const Named& a, const Named& b) {
  if (a.view->device == b.view->device &&
      (a.view->device == SELFGATE_CPU || a.view->device_index == b.view->device_index)) {
    return;
  }
  Fail(SELFGATE_BAD_DEVICE, a.name, " is on ", DeviceOf(*a.view), ", but ", b.name, " is on ",
       DeviceOf(*b.view));
}

void CheckWritable(const Named& output) {
  const selfgate_view& view = *output.view;
  if (view.read_only != 0) Fail(SELFGATE_BAD_OUTPUT, output.name, " is read-only");
  if (view.strides != nullptr && SizeOf(view) != 0 && MayOverlapItself(view)) {
    Fail(SELFGATE_BAD_OUTPUT, output.name, " may overlap itself: it has shape ",
         Listed{ShapeOf(view)}, " and strides ", Listed{{view.strides, ShapeOf(view).size()}});
  }
}

template <class CheckDtype>
void CheckOperands(const Operands& operands, CheckDtype check_dtype) {
  const Named& first = operands.all[0];
  for (int k = 0; k < operands.count; ++k) {
    const Named& array = operands.all[k];
    CheckView(array);
    check_dtype(array);
    if (k == 0) continue;
    CheckSameDevice(array, first);
    if (!std::ranges::equal(ShapeOf(*array.view), ShapeOf(*first.view), std::equal_to<>())) {
      Fail(SELFGATE_BAD_SHAPE, array.name, " has shape ", Listed{ShapeOf(*array.view)}, ", but ",
           first.name, " has shape ", Listed{ShapeOf(*first.view)});
    }
    if (k < operands.inputs) continue;
    CheckWritable(array);
    for (int earlier = 0; earlier < k; ++earlier) {
      if (earlier < operands.inputs && SizeOf(*array.view) != 0 &&
          AreSameArray(*array.view, operands[earlier])) {
        continue;
      }
      CheckApart(array, operands.all[earlier]);
    }
  }
}

// Accepts the shapes [], [C] and those that broadcast it, such as [1, C, 1, 1].
int64_t CheckChannelValues(const Named& values, const Named& x) {
  CheckView(values);
  CheckFloat(values);
  CheckSameDevice(values, x);
  if (std::ranges::count_if(ShapeOf(*values.view), [](int64_t n) { return n != 1; }) > 1) {
    Fail(SELFGATE_BAD_SHAPE, values.name, " has shape ", Listed{ShapeOf(*values.view)},
         "; expected one value, or one per channel");
  }
  return SizeOf(*values.view);
}

}  // namespace

void CheckFinite(const char* name, std::span<const double> values, const selfgate_view& x) {
  // The margin lets a formula scale a parameter by a constant.
  const double largest = (x.dtype == SELFGATE_F64 || !IsFloat(x) ? DBL_MAX : FLT_MAX) / 2;
  for (const double& value : values) {
    if (std::abs(value) <= largest) continue;
    const std::string index = values.size() > 1 ? Concat('[', &value - values.data(), ']') : "";
    Fail(SELFGATE_BAD_ARGUMENT, name, index, " is ", value, "; it must be finite",
         std::isfinite(value) ? Concat(" and at most ", largest, " in size") : "");
  }
}

void CheckActivation(const Activation* f, const selfgate_view& x) {
  if (f == nullptr) Fail(SELFGATE_BAD_ARGUMENT, "the activation is null");
  if (f->kind < 0 || f->kind >= math::Activations::kCount) {
    Fail(SELFGATE_BAD_ARGUMENT, "the activation has the unknown kind ", f->kind);
  }
  const auto& parameters = DescriptionOf(*f).parameters;
  for (int k = 0; k < math::kMaxParameters && parameters[k].name != nullptr; ++k) {
    CheckFinite(parameters[k].name, {f->parameters + k, 1}, x);
  }
}

void CheckParametersAreSet(const Activation& f) {
  if (!LacksParameters(f)) return;
  Fail(SELFGATE_BAD_ARGUMENT,
       "hardsigmoid's slope and offset are both 0, which gives 0 everywhere; the usual ones are "
       "1.0 / 6 and 0.5");
}

void CheckView(const Named& array) {
  const char* name = array.name;
  if (array.view == nullptr) Fail(SELFGATE_BAD_ARGUMENT, name, " is null");
  const selfgate_view& view = *array.view;
  if (view.dtype < 0 || view.dtype > SELFGATE_U8) {
    Fail(SELFGATE_BAD_DTYPE, name, " has the unknown dtype ", view.dtype);
  }
  if (view.device != SELFGATE_CPU && view.device != SELFGATE_CUDA) {
    Fail(SELFGATE_BAD_DEVICE, name, " is on the unknown device ", view.device);
  }
  if (view.rank < 0 || view.rank > SELFGATE_MAX_RANK) {
    Fail(SELFGATE_BAD_SHAPE, name, " has rank ", view.rank, "; expected 0 to ", SELFGATE_MAX_RANK);
  }
  if (view.rank > 0 && view.shape == nullptr) Fail(SELFGATE_BAD_SHAPE, name, " has a null shape");
  double size = 1;
  double reach = 0;
  bool empty = false;
  for (int axis = 0; axis < view.rank; ++axis) {
    const auto extent = static_cast<double>(view.shape[axis]);
    if (extent < 0) Fail(SELFGATE_BAD_SHAPE, name, " has shape ", Listed{ShapeOf(view)});
    empty |= extent == 0;
    if (extent <= 1) continue;
    size *= extent;
    if (view.strides != nullptr)
      reach += extent * std::abs(static_cast<double>(view.strides[axis]));
  }
  if (size > kMostElements || reach > kMostElements) {
    Fail(SELFGATE_BAD_SHAPE, name, " spans over 2^52 elements, with shape ", Listed{ShapeOf(view)});
  }
  if (empty) return;
  if (view.data == nullptr) Fail(SELFGATE_BAD_ARGUMENT, name, " has null data");
  if ((reinterpret_cast<uintptr_t>(view.data) & (ElementSize(view) - 1)) != 0) {
    Fail(SELFGATE_BAD_ARGUMENT, name, " is at ", view.data, ", which is not aligned for ",
         kDtypeNames[view.dtype]);
  }
}

void CheckFloatOperands(const Operands& operands) {
  CheckOperands(operands, [&](const Named& array) {
    CheckFloat(array);
    if (array.view->dtype == operands[0].dtype) return;
    Fail(SELFGATE_BAD_DTYPE, array.name, " has dtype ", kDtypeNames[array.view->dtype], ", but ",
         operands.all[0].name, " has dtype ", kDtypeNames[operands[0].dtype]);
  });
}

void CheckByteOperands(const Operands& operands) {
  CheckOperands(operands, [](const Named& array) {
    if (!IsFloat(*array.view)) return;
    Fail(SELFGATE_BAD_DTYPE, array.name, " has dtype ", kDtypeNames[array.view->dtype],
         "; expected int8 or uint8");
  });
}

int CheckAxis(const Named& array, int axis) {
  const int rank = array.view->rank;
  if (axis < -rank || axis >= rank) {
    Fail(SELFGATE_BAD_SHAPE, "axis is ", axis, ", but ", array.name, " has shape ",
         Listed{ShapeOf(*array.view)});
  }
  return axis < 0 ? axis + rank : axis;
}

void CheckChannelCount(const char* name, int64_t count, const Named& x, int axis) {
  if (count == 1) return;
  const int64_t channels = x.view->shape[CheckAxis(x, axis)];
  if (count != channels) {
    Fail(SELFGATE_BAD_SHAPE, name, " has ", count, " values, but ", x.name, " of shape ",
         Listed{ShapeOf(*x.view)}, " has ", channels, " channels along axis ", axis);
  }
}

int64_t CheckChannelInput(const Named& values, const Named& x, int axis) {
  const int64_t count = CheckChannelValues(values, x);
  CheckChannelCount(values.name, count, x, axis);
  return count;
}

void CheckChannelOutput(const Named& values, int64_t count, const Operands& operands) {
  if (values.view == nullptr) return;
  if (CheckChannelValues(values, operands.all[0]) != count) {
    Fail(SELFGATE_BAD_SHAPE, values.name, " has ", SizeOf(*values.view), " values; expected ",
         count);
  }
  CheckWritable(values);
  for (int k = 0; k < operands.count; ++k) CheckApart(values, operands.all[k]);
}

void CheckApart(const Named& output, const Named& other) {
  if (output.view == nullptr || other.view == nullptr) return;
  if (SizeOf(*output.view) == 0 || SizeOf(*other.view) == 0) return;
  if (Overlap(*output.view, *other.view)) {
    Fail(SELFGATE_BAD_OUTPUT, output.name, " at ", output.view->data, " overlaps ", other.name,
         " at ", other.view->data);
  }
}

}  // namespace selfgate
