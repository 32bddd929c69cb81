#include "array.h"

#include <nanobind/stl/string.h>
#include <sys/mman.h>
#define NPY_NO_DEPRECATED_API NPY_1_23_API_VERSION
#include <numpy/arrayobject.h>

#include "api/arrays.h"
#include "api/errors.h"

namespace selfgate::python {
namespace {

using namespace nb::literals;

nb::object Checked(PyObject* result) {
  if (result == nullptr) throw nb::python_error();
  return nb::steal(result);
}

PyArrayObject* AsNumpy(nb::handle array) { return reinterpret_cast<PyArrayObject*>(array.ptr()); }

bool IsNumpy(nb::handle object) {
  if (PyArray_ImportNumPyAPI() < 0) throw nb::python_error();
  return PyArray_Check(object.ptr());
}

// Imports nothing: a library that is not loaded has no tensors.
bool IsTensorOf(const char* library, nb::handle object) {
  const nb::handle module = PyDict_GetItemString(PyImport_GetModuleDict(), library);
  return module && nb::hasattr(module, "Tensor") && nb::isinstance(object, module.attr("Tensor"));
}

[[noreturn]] void FailDtype(const char* name, const std::string& dtype) {
  Fail(SELFGATE_BAD_DTYPE, name, " has dtype ", dtype,
       "; selfgate takes float32, float64, float16 and bfloat16, and quantized int8 and uint8");
}

int DtypeOf(PyArrayObject* array, const char* name) {
  switch (PyArray_TYPE(array)) {
    case NPY_FLOAT32:
      return SELFGATE_F32;
    case NPY_FLOAT64:
      return SELFGATE_F64;
    case NPY_FLOAT16:
      return SELFGATE_F16;
    case NPY_INT8:
      return SELFGATE_I8;
    case NPY_UINT8:
      return SELFGATE_U8;
    default:
      if (PyArray_DESCR(array)->typeobj->tp_name == std::string_view("ml_dtypes.bfloat16")) {
        return SELFGATE_BF16;
      }
      FailDtype(name,
                nb::str(nb::handle(reinterpret_cast<PyObject*>(PyArray_DESCR(array)))).c_str());
  }
}

int DtypeOf(nb::dlpack::dtype dtype, const char* name) {
  using Code = nb::dlpack::dtype_code;
  const auto is = [&](Code code, int bits) {
    return dtype.code == static_cast<int>(code) && dtype.bits == bits && dtype.lanes == 1;
  };
  if (is(Code::Float, 32)) return SELFGATE_F32;
  if (is(Code::Float, 64)) return SELFGATE_F64;
  if (is(Code::Float, 16)) return SELFGATE_F16;
  if (is(Code::Bfloat, 16)) return SELFGATE_BF16;
  if (is(Code::Int, 8)) return SELFGATE_I8;
  if (is(Code::UInt, 8)) return SELFGATE_U8;
  constexpr const char* kCodes[] = {"int", "uint", "float", "handle", "bfloat", "complex", "bool"};
  FailDtype(name,
            Concat(dtype.code < std::size(kCodes) ? kCodes[dtype.code] : "float", +dtype.bits));
}

const dlpack::ExchangeApi* ExchangeApiOf(nb::handle array) {
  const nb::object table = nb::getattr(array, "__dlpack_c_exchange_api__", nb::none());
  return table.is_none()
             ? nullptr
             : static_cast<const dlpack::ExchangeApi*>(nb::cast<nb::capsule>(table).data());
}

// The stream that the array's library is working on. Null is CUDA's default stream.
void* CurrentStream(nb::handle array, int device_type, int device_index) {
  void* stream = nullptr;
  if (const auto* api = ExchangeApiOf(array)) {
    if (api->current_stream(device_type, device_index, &stream) != 0) throw nb::python_error();
  } else if (nb::hasattr(array, "__cuda_array_interface__")) {
    const nb::object number = array.attr("__cuda_array_interface__").attr("get")("stream");
    if (!number.is_none()) stream = PyLong_AsVoidPtr(number.ptr());
  }
  return stream;
}

}  // namespace

// A view of such a tensor points at its offset from null. Linux nearly always puts real memory
// higher than any offset, which spares most calls the question.
bool LacksMemory(nb::handle object, const dlpack::Tensor& tensor) {
  constexpr uint64_t kAboveAnyOffset = 1ULL << 46;
  const uint64_t address = reinterpret_cast<uintptr_t>(tensor.data) + tensor.byte_offset;
  if (address >= kAboveAnyOffset || std::count(tensor.shape, tensor.shape + tensor.ndim, 0) > 0) {
    return false;
  }
  if (tensor.data == nullptr) return true;
  return nb::hasattr(object, "storage_offset") &&
         address == nb::cast<uint64_t>(object.attr("storage_offset")()) * tensor.dtype.bits / 8;
}

void Array::Describe(const dlpack::Versioned& managed, const char* name) {
  Describe(managed.tensor, name);
  read_only = (managed.flags & dlpack::kReadOnly) != 0 ? 1 : 0;
}

void Array::Describe(const dlpack::Tensor& tensor, const char* name) {
  const int type = tensor.device.device_type;
  const bool on_gpu = type == dlpack::kCuda || type == dlpack::kCudaManaged;
  if (!on_gpu && type != dlpack::kCpu && type != dlpack::kCudaHost) {
    Fail(SELFGATE_BAD_DEVICE, name, " is on DLPack device type ", type,
         "; expected the CPU or CUDA");
  }
  if (tensor.ndim > SELFGATE_MAX_RANK) {
    Fail(SELFGATE_BAD_SHAPE, name, " has rank ", tensor.ndim, ", above ", SELFGATE_MAX_RANK);
  }
  if (LacksMemory(object_, tensor)) {
    Fail(SELFGATE_BAD_ARGUMENT, name,
         " has no memory: it is a ZeroTensor or a tracer's stand-in, or its storage was freed");
  }
  data = static_cast<char*>(tensor.data) + tensor.byte_offset;
  dtype = DtypeOf(tensor.dtype, name);
  device = on_gpu ? SELFGATE_CUDA : SELFGATE_CPU;
  device_index = tensor.device.device_id;
  rank = tensor.ndim;
  shape = std::copy_n(tensor.shape, rank, shape_) - rank;
  if (tensor.strides != nullptr) strides = std::copy_n(tensor.strides, rank, strides_) - rank;
}

// Faulting a fresh buffer in page by page costs more than the arithmetic. NumPy does the same.
void Array::AskForHugePages() const {
  constexpr uintptr_t kPage = 4096;
  constexpr uintptr_t kWorthwhile = 4 << 20;
  const uintptr_t bytes = SizeOf(*this) * ElementSize(*this);
  if (device != SELFGATE_CPU || bytes < kWorthwhile) return;
  const uintptr_t lead = -reinterpret_cast<uintptr_t>(data) % kPage;
  madvise(static_cast<char*>(data) + lead, (bytes - lead) / kPage * kPage, MADV_HUGEPAGE);
}

AnyArray::AnyArray(nb::handle output, const char* name, const AnyArray& like)
    : is_callers_(!output.is_none()) {
  Open(output.is_none() ? like.EmptyLike() : nb::borrow(output), name, true);
  if (output.is_none() && !IsNumpy(object_)) AskForHugePages();
}

// A graph that saved the old values then refuses its backward pass, as after any op in place.
nb::object AnyArray::Written() const {
  if (!is_callers_ || IsNumpy(object_)) return object_;
  if (IsTensorOf("torch", object_)) {
    nb::module_::import_("torch.autograd.graph").attr("increment_version")(object_);
  } else if (IsTensorOf("paddle", object_)) {
    object_.attr("_bump_inplace_version")();
  }
  return object_;
}

nb::object AnyArray::AsParameter(nb::handle values) {
  if (IsNumpy(values) || nb::hasattr(values, "__dlpack__")) return nb::borrow(values);
  return Checked(PyArray_FROM_OT(values.ptr(), NPY_FLOAT64));
}

void AnyArray::Open(nb::handle array, const char* name, bool written) {
  if (IsNumpy(array)) return OpenNumpy(array, name, written);
  if (nb::hasattr(array, "__dlpack__")) return OpenDlpack(array, name);
  if (written)
    Fail(SELFGATE_BAD_DTYPE, name, " is a ", nb::inst_name(array).c_str(), ", not an array");
  OpenNumpy(Checked(PyArray_FROM_O(array.ptr())), name, false);
}

void AnyArray::OpenNumpy(nb::handle handle, const char* name, bool written) {
  PyArrayObject* array = AsNumpy(handle);
  dtype = DtypeOf(array, name);
  object_ = nb::borrow(handle);
  if (!PyArray_ISBEHAVED_RO(array)) {  // As a file from another machine or a packed record is.
    if (written) Fail(SELFGATE_BAD_OUTPUT, name, " is not aligned, or not in native byte order");
    object_ = Checked(PyArray_FROM_OTF(handle.ptr(), PyArray_TYPE(array), NPY_ARRAY_ALIGNED));
    array = AsNumpy(object_);
  }
  data = PyArray_DATA(array);
  rank = PyArray_NDIM(array);
  read_only = PyArray_ISWRITEABLE(array) ? 0 : 1;
  for (int axis = 0; axis < rank; ++axis) {
    shape_[axis] = PyArray_DIM(array, axis);
    strides_[axis] = PyArray_STRIDE(array, axis) / PyArray_ITEMSIZE(array);
  }
  shape = shape_;
  strides = strides_;
}

void AnyArray::OpenDlpack(nb::handle array, const char* name) {
  // DLPack cannot say that a PyTorch tensor is lazily negated.
  if (nb::hasattr(array, "is_neg") && nb::cast<bool>(array.attr("is_neg")())) {
    Fail(SELFGATE_BAD_ARGUMENT, name, " has its negative bit set; call resolve_neg() on it");
  }
  // Paddle crashes when it is asked for one that it has released.
  if (nb::hasattr(array, "is_dense") && !nb::cast<bool>(array.attr("is_dense")())) {
    Fail(SELFGATE_BAD_ARGUMENT, name, " has no dense memory: it is sparse, sharded or released");
  }
  object_ = nb::borrow(array);
  // The C exchange is ten times as quick, but would also take a tensor that wants a gradient.
  const auto* api = ExchangeApiOf(array);
  if (api != nullptr && !nb::bool_(nb::getattr(array, "requires_grad", nb::none()))) {
    dlpack::Versioned* managed = nullptr;
    if (api->lend(array.ptr(), &managed) != 0) throw nb::python_error();
    capsule_ = nb::capsule(managed, [](void* held) noexcept {
      auto* own = static_cast<dlpack::Versioned*>(held);
      if (own->deleter != nullptr) own->deleter(own);
    });
    Describe(*managed, name);
    if (device == SELFGATE_CUDA) stream_ = CurrentStream(array, dlpack::kCuda, device_index);
    return;
  }
  const nb::object place = array.attr("__dlpack_device__")();
  const int type = nb::cast<int>(place[0].attr("real"));  // It may be an IntEnum.
  nb::object stream = nb::none();
  if (type == dlpack::kCuda || type == dlpack::kCudaManaged) {
    stream_ = CurrentStream(array, type, nb::cast<int>(place[1]));
    stream = nb::int_(std::max<uintptr_t>(reinterpret_cast<uintptr_t>(stream_), 1));
  }
  try {
    capsule_ =
        array.attr("__dlpack__")("stream"_a = stream, "max_version"_a = nb::make_tuple(1, 0));
  } catch (const nb::python_error& error) {
    if (!error.matches(PyExc_TypeError)) throw;
    capsule_ = array.attr("__dlpack__")("stream"_a = stream);  // The protocol's own fallback.
  }
  // The capsule is not consumed, so it frees the tensor when it goes.
  if (PyCapsule_IsValid(capsule_.ptr(), "dltensor_versioned") != 0) {
    const auto* managed = static_cast<const dlpack::Versioned*>(
        PyCapsule_GetPointer(capsule_.ptr(), "dltensor_versioned"));
    return Describe(*managed, name);
  }
  const void* tensor = PyCapsule_GetPointer(capsule_.ptr(), "dltensor");
  if (tensor == nullptr) throw nb::python_error();
  Describe(*static_cast<const dlpack::Tensor*>(tensor), name);
  read_only = 1;  // The old protocol cannot say, and JAX's and TensorFlow's arrays are immutable.
}

nb::object AnyArray::EmptyLike() const {
  if (IsNumpy(object_)) {
    return Checked(PyArray_NewLikeArray(AsNumpy(object_), NPY_KEEPORDER, nullptr, 1));
  }
  if (read_only == 0) {
    for (const nb::handle type : object_.type().attr("__mro__")) {
      const nb::object library =
          nb::module_::import_(type.attr("__module__").attr("split")(".")[0]);
      if (nb::hasattr(library, "empty_like")) return library.attr("empty_like")(object_);
    }
  }
  if (device != SELFGATE_CPU) {
    Fail(SELFGATE_BAD_ARGUMENT, "cannot make a new ", nb::inst_name(object_).c_str(), "; pass out");
  }
  if (dtype == SELFGATE_BF16) nb::module_::import_("ml_dtypes");
  nb::list extents;
  for (int axis = 0; axis < rank; ++axis) extents.append(shape[axis]);
  return nb::module_::import_("numpy").attr("empty")(extents, kDtypeNames[dtype]);
}

}  // namespace selfgate::python
