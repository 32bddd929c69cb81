// The second stage of a reduction: blocks of fixed size in a fixed order, with no atomics.
#include "cuda/channel_values.h"

namespace selfgate::cuda {
namespace {

constexpr int64_t kTermsPerBlock = 8 * kBlockThreads;

// Each block sums one piece of one run.
struct SumKernel {
  ChannelValues terms;
  ChannelValues sums;
  int64_t run_length;
  Divisor pieces;

  SELFGATE_DEVICE void operator()(int64_t block, int thread) const {
    int64_t run = block;
    const int64_t begin = pieces.Split(run) * kTermsPerBlock;
    double sum = 0;
    for (int64_t i = begin + thread; i < begin + kTermsPerBlock && i < run_length;
         i += kBlockThreads) {
      sum += terms.Read<double>(run * run_length + i);
    }
    sum = BlockSum(sum);
    if (thread == 0) sums.Write(block, sum);
  }
};

}  // namespace

void SumInto(Queue& queue, ChannelValues terms, int64_t count, const selfgate_view& sums) {
  const int64_t runs = SizeOf(sums);
  int64_t length = count / runs;
  while (length > kTermsPerBlock) {
    const int64_t pieces = CeilDivide(length, kTermsPerBlock);
    const ChannelValues fewer{static_cast<char*>(queue.Scratch(runs * pieces * sizeof(double))),
                              sizeof(double), SELFGATE_F64};
    Launch(queue, runs * pieces, SumKernel{terms, fewer, length, Divisor(pieces)});
    terms = fewer;
    length = pieces;
  }
  Launch(queue, runs, SumKernel{terms, ChannelValues::Of(&sums), length, Divisor()});
}

}  // namespace selfgate::cuda
