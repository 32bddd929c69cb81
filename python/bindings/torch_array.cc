// Reaches PyTorch at run time through its C interfaces, so that one build serves every version.
#include <bit>

#include "api/arrays.h"
#include "api/errors.h"
#include "array.h"

namespace selfgate::python {
namespace {

struct Torch {
  const dlpack::ExchangeApi* exchange;
  int32_t (*parallel_for)(int64_t begin, int64_t end, int64_t grain, selfgate_task, void*);
  nb::handle empty_like, empty_strided_cpu;
  nb::handle dtypes[4];  // By selfgate_dtype.
};

Torch torch{};

void ParallelFor(int64_t count, selfgate_task task, void* data, void* /*user*/) {
  if (torch.parallel_for(0, count, 1, task, data) != 0) {
    Fail(SELFGATE_SYSTEM_ERROR, "torch_parallel_for failed");
  }
}

bool IsRowMajor(const selfgate_view& view) {
  int64_t stride = 1;
  for (int axis = view.rank; axis-- > 0; stride *= view.shape[axis]) {
    if (view.strides == nullptr || view.strides[axis] != stride || view.shape[axis] == 0)
      return false;
  }
  return true;
}

nb::object TupleOf(const int64_t* numbers, int count) {
  nb::object tuple = nb::steal(PyTuple_New(count));
  for (int k = 0; k < count; ++k)
    PyTuple_SET_ITEM(tuple.ptr(), k, nb::int_(numbers[k]).release().ptr());
  return tuple;
}

// The allocator of torch.compile's own code takes half the time, as it skips the dispatcher.
nb::object EmptyLike(const Array& like) {
  if (like.device != SELFGATE_CPU || !IsFloat(like) || !IsRowMajor(like))
    return torch.empty_like(like.object());
  return torch.empty_strided_cpu(TupleOf(like.shape, like.rank), TupleOf(like.strides, like.rank),
                                 torch.dtypes[like.dtype]);
}

}  // namespace

void TorchArray::Connect(nb::handle module, uintptr_t parallel_for) {
  const nb::object table = module.attr("Tensor").attr("__dlpack_c_exchange_api__");
  const auto kept = [](nb::handle owner, const char* name) {
    return nb::getattr(owner, name).release();
  };
  torch = {static_cast<const dlpack::ExchangeApi*>(nb::cast<nb::capsule>(table).data()),
           std::bit_cast<decltype(torch.parallel_for)>(parallel_for),
           kept(module, "empty_like"),
           kept(module.attr("_C").attr("_dynamo").attr("guards"), "_empty_strided_cpu"),
           {}};
  for (int dtype = SELFGATE_F32; dtype <= SELFGATE_BF16; ++dtype)
    torch.dtypes[dtype] = kept(module, kDtypeNames[dtype]);
}

TorchArray::TorchArray(nb::handle output, const char* name, const TorchArray& like) {
  Open(output.is_none() ? EmptyLike(like) : nb::borrow(output), name);
  if (output.is_none()) AskForHugePages();
}

bool TorchArray::Borrow(nb::handle tensor, dlpack::Tensor& borrowed) {
  return torch.exchange->borrow(tensor.ptr(), &borrowed) == 0;
}

void TorchArray::Open(nb::handle tensor, const char* name) {
  dlpack::Tensor borrowed;
  if (!Borrow(tensor, borrowed)) throw nb::python_error();
  object_ = nb::borrow(tensor);
  Describe(borrowed, name);
}

Context TorchArray::context() const {
  void* stream = nullptr;
  if (device == SELFGATE_CUDA &&
      torch.exchange->current_stream(dlpack::kCuda, device_index, &stream) != 0) {
    throw nb::python_error();
  }
  return {ParallelFor, nullptr, stream};
}

}  // namespace selfgate::python
