// A Python array as a selfgate_view, kept alive for as long as the view is in use.
#pragma once

#include <nanobind/nanobind.h>

#include <selfgate/selfgate.hpp>

#include "dlpack.h"

namespace selfgate::python {

namespace nb = nanobind;

// Whether a PyTorch tensor has elements and no memory for them, as a ZeroTensor does.
bool LacksMemory(nb::handle object, const dlpack::Tensor& tensor);

class Array : public selfgate_view {
 public:
  Array(const Array&) = delete;
  Array& operator=(const Array&) = delete;

  nb::object object() const { return object_; }

 protected:
  Array() : selfgate_view{} {}
  ~Array() = default;

  void Describe(const dlpack::Tensor& tensor, const char* name);
  void Describe(const dlpack::Versioned& managed, const char* name);
  void AskForHugePages() const;

  nb::object object_;
  int64_t shape_[SELFGATE_MAX_RANK];
  int64_t strides_[SELFGATE_MAX_RANK];
};

// A NumPy array, anything with __dlpack__, or as an input anything that NumPy can convert.
class AnyArray : public Array {
 public:
  AnyArray(nb::handle input, const char* name) { Open(input, name, false); }

  // `output`, or if that is None a new array with the type, dtype and memory order of `like`.
  AnyArray(nb::handle output, const char* name, const AnyArray& like);

  // Numbers and lists become float64, so that 2 is as good a scale as 2.0.
  static nb::object AsParameter(nb::handle values);

  Context context() const { return {nullptr, nullptr, stream_}; }

  // The output once it is written, with its library's autograd told of that.
  nb::object Written() const;

 private:
  void Open(nb::handle array, const char* name, bool written);
  void OpenNumpy(nb::handle array, const char* name, bool written);
  void OpenDlpack(nb::handle array, const char* name);
  nb::object EmptyLike() const;

  nb::object capsule_;
  void* stream_ = nullptr;
  bool is_callers_ = false;
};

// A plain torch.Tensor, for selfgate.torch, which has dealt with autograd already.
class TorchArray : public Array {
 public:
  TorchArray(nb::handle input, const char* name) { Open(input, name); }
  TorchArray(nb::handle output, const char* name, const TorchArray& like);

  static nb::object AsParameter(nb::handle values) { return nb::borrow(values); }

  // PyTorch's threads, and its current stream.
  Context context() const;

  nb::object Written() const { return object(); }

  static void Connect(nb::handle torch, uintptr_t parallel_for);

  // False, with the Python error set, if the tensor has no strided storage.
  static bool Borrow(nb::handle tensor, dlpack::Tensor& borrowed);

 private:
  void Open(nb::handle tensor, const char* name);
};

// Runs `call`, letting other Python threads run unless it is over in a moment.
template <class Call>
void Run(const selfgate_view& x, Call call) {
  constexpr double kBrief = 16384;
  double size = 1;
  for (int axis = 0; axis < x.rank; ++axis) size *= static_cast<double>(x.shape[axis]);
  if (size <= kBrief) return check(call());
  const nb::gil_scoped_release unlocked;
  check(call());
}

}  // namespace selfgate::python
