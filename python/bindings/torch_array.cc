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
  nb::handle empty_like;
};

Torch torch{};

void ParallelFor(int64_t count, selfgate_task task, void* data, void* /*user*/) {
  if (torch.parallel_for(0, count, 1, task, data) != 0) {
    Fail(SELFGATE_SYSTEM_ERROR, "torch_parallel_for failed");
  }
}

}  // namespace

void TorchArray::Connect(nb::handle module, uintptr_t parallel_for) {
  const nb::object table = module.attr("Tensor").attr("__dlpack_c_exchange_api__");
  torch = {static_cast<const dlpack::ExchangeApi*>(nb::cast<nb::capsule>(table).data()),
           std::bit_cast<decltype(torch.parallel_for)>(parallel_for),
           nb::object(module.attr("empty_like")).release()};
}

TorchArray::TorchArray(nb::handle output, const char* name, const TorchArray& like) {
  Open(output.is_none() ? torch.empty_like(like.object_) : nb::borrow(output), name);
  if (output.is_none()) AskForHugePages();
}

void TorchArray::Open(nb::handle tensor, const char* name) {
  dlpack::Tensor borrowed;
  if (torch.exchange->borrow(tensor.ptr(), &borrowed) != 0) throw nb::python_error();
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
