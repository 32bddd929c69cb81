#include "api/quantized.h"

#include <cmath>

#include "api/checks.h"
#include "api/elementwise.h"
#include "api/errors.h"
#include "api/threads.h"
#include "api/tiles.h"

namespace selfgate {
namespace {

constexpr int kEntries = 256;

class Quantizer {
 public:
  Quantizer(const char* scale_name, const char* zero_name, const selfgate_quantization* given,
            const Named& array, int axis)
      : lowest_(array.view->dtype == SELFGATE_I8 ? -128 : 0) {
    if (given == nullptr || given->scale == nullptr || given->zero == nullptr) {
      Fail(SELFGATE_BAD_ARGUMENT, scale_name, " or ", zero_name, " is null or empty");
    }
    CheckChannelCount(scale_name, given->scale_count, array, axis);
    CheckChannelCount(zero_name, given->zero_count, array, axis);
    scales_ = {given->scale, static_cast<size_t>(given->scale_count)};
    zeros_ = {given->zero, static_cast<size_t>(given->zero_count)};
    CheckFinite(scale_name, scales_, *array.view);
    for (const double scale : scales_) {
      if (scale <= 0)
        Fail(SELFGATE_BAD_ARGUMENT, scale_name, " is ", scale, "; it must be positive");
    }
    for (const int zero : zeros_) {
      if (zero >= lowest_ && zero < lowest_ + kEntries) continue;
      Fail(SELFGATE_BAD_ARGUMENT, zero_name, " is ", zero, ", outside the range of ",
           kDtypeNames[array.view->dtype]);
    }
  }

  size_t channels() const { return std::max(scales_.size(), zeros_.size()); }

  // The real value of every byte.
  void Decode(size_t channel, double* reals) const {
    const double scale = At(scales_, channel);
    const int zero = At(zeros_, channel);
    for (int byte = 0; byte < kEntries; ++byte) {
      reals[byte] = (((byte - lowest_) & 0xFF) + lowest_ - zero) * scale;
    }
  }

  void Encode(size_t channel, const double* reals, uint8_t* bytes) const {
    constexpr double kRounder = 0x1.8p52;  // Rounds half to even, and vectorises.
    const double scale = At(scales_, channel);
    const int zero = At(zeros_, channel);
    const double low = lowest_ - zero;
    for (int k = 0; k < kEntries; ++k) {
      const double steps = std::min(std::max(reals[k] / scale, low), low + kEntries - 1);
      bytes[k] = static_cast<uint8_t>(static_cast<int>(steps + kRounder - kRounder) + zero);
    }
  }

 private:
  template <class T>
  static T At(std::span<const T> values, size_t channel) {
    return values[values.size() == 1 ? 0 : channel];
  }

  int lowest_;
  std::span<const double> scales_;
  std::span<const int32_t> zeros_;
};

}  // namespace

std::vector<uint8_t> MakeTables(const Activation& f, const Operands& operands,
                                const selfgate_quantization* in, const selfgate_quantization* out,
                                int axis) {
  const Quantizer from("in_scale", "in_zero", in, operands.all[0], axis);
  const Quantizer to("out_scale", "out_zero", out, operands.all[1], axis);
  if (SizeOf(operands[0]) == 0) return {};
  const size_t channels = std::max(from.channels(), to.channels());
  std::vector<uint8_t> tables(channels * kEntries);
  for (size_t channel = 0; channel < channels; ++channel) {
    double reals[kEntries];
    from.Decode(channel, reals);
    EvaluateValues(f, reals, reals);
    to.Encode(channel, reals, &tables[channel * kEntries]);
  }
  return tables;
}

void CpuLookUp(const Call& call, Channels channels, std::span<const uint8_t> tables) {
  const auto look_up = cpu::ActiveKernels().look_up;
  const auto visit = [&](void* const* pointers, int64_t position, int64_t count) {
    const auto* in = static_cast<const uint8_t*>(pointers[0]);
    auto* out = static_cast<uint8_t*>(pointers[1]);
    const int64_t length = channels.inner == 1 ? channels.count : channels.inner;
    int64_t phase = position % length;
    int64_t channel = position / channels.inner % channels.count;
    for (int64_t run = 0; count > 0; count -= run, in += run, out += run, phase = 0) {
      run = std::min(count, length - phase);
      if (channels.inner == 1) {  // Channels last: each element has another table.
        const uint8_t* table = &tables[phase * kEntries];
        for (int64_t i = 0; i < run; ++i) out[i] = table[i * kEntries + in[i]];
      } else {
        look_up(&tables[channel * kEntries], in, out, run);
        if (++channel == channels.count) channel = 0;
      }
    }
  };
  ParallelFor(call.context, call.layout.size(), 1 << 15, [&](int64_t begin, int64_t end) {
    ForEachTile(call.layout, begin, end, end - begin, visit);
  });
}

}  // namespace selfgate
