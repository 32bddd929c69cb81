#include "api/channelwise.h"

#include "api/channel_pass.h"
#include "api/channel_values.h"
#include "api/elementwise.h"

namespace selfgate {
namespace {

// Calls body(pass, T{}) with the pass for the type that the call computes in.
template <class Body>
auto WithPass(const Call& call, Channels channels, const ChannelLines& lines, Body body) {
  if (call.dtype == SELFGATE_F64) return body(ChannelPass<double>(call, channels, lines), double{});
  return body(ChannelPass<float>(call, channels, lines), float{});
}

template <class T>
ElementRun ComputedRun(const ChannelPass<T>& pass, const Activation& f, math::Form form) {
  return RunOf(pass.kernels(), f, form, dtype_of<T>);
}

template <class T, class Tile>
void ApplyLines(const ChannelPass<T>& pass, const Tile& tile, const T* addend, T* z) {
  tile.ForEachRun([&](const auto& run) {
    pass.loops().affine[run.each](run.line, tile.operand[0] + run.offset,
                                  addend == nullptr ? nullptr : addend + run.offset, z + run.offset,
                                  run.count);
  });
}

template <class T, class Tile>
void SpreadScales(const ChannelPass<T>& pass, const Tile& tile, T* out) {
  tile.ForEachRun([&](const auto& run) {
    pass.loops().spread[run.each](run.line, out + run.offset, run.count);
  });
}

template <class T, class Tile>
void SumMoments(const ChannelPass<T>& pass, const Tile& tile, const T* x) {
  tile.SumEachRun([&](const auto& run) {
    pass.loops().moments[run.each](run.line, x + run.offset, run.first, run.second, run.count);
  });
}

void WriteSums(const ChannelSums& sums, double ChannelSum::*which, const selfgate_view* view) {
  std::vector<double> values;
  values.reserve(sums.size());
  for (const ChannelSum& sum : sums) values.push_back(sum.*which);
  WriteChannelValues(values, view);
}

void SwishForward(const Call& call, Channels channels, const ChannelLines& betas) {
  WithPass(call, channels, betas, [&]<class T>(ChannelPass<T>&& pass, T) {
    ElementRun swish = ComputedRun(pass, call.f, math::Form::kGated);  // It has the same operands.
    swish.kernel = pass.loops().beta_forward;
    pass.Map([&](const auto& tile) {
      alignas(64) T beta[kTileSize];
      SpreadScales(pass, tile, beta);
      void* const pointers[] = {tile.operand[0], beta, tile.operand[1]};
      swish(pointers, tile.count, tile.traffic);
    });
  });
}

ChannelSums SwishBackward(const Call& call, Channels channels, const ChannelLines& betas) {
  return WithPass(call, channels, betas, [&]<class T>(ChannelPass<T>&& pass, T) {
    ElementRun swish = ComputedRun(pass, call.f, math::Form::kGatedBackward);
    swish.kernel = pass.loops().beta_backward;
    return pass.Reduce([&](const auto& tile) {
      alignas(64) T beta[kTileSize];  // Then its gradient's terms.
      SpreadScales(pass, tile, beta);
      void* const pointers[] = {tile.operand[0], beta, tile.operand[1], tile.operand[2], beta};
      swish(pointers, tile.count, tile.traffic);
      SumMoments(pass, tile, beta);
    });
  });
}

}  // namespace

void AffineForward(const Call& call, Channels channels, const ChannelLines& lines) {
  WithPass(call, channels, lines, [&]<class T>(ChannelPass<T>&& pass, T) {
    const ElementRun activate = ComputedRun(pass, call.f, math::Form::kForward);
    pass.Map([&](const auto& tile) {
      alignas(64) T z[kTileSize];
      ApplyLines<T>(pass, tile, nullptr, z);
      void* const pointers[] = {z, tile.operand[1]};
      activate(pointers, tile.count, tile.traffic);
    });
  });
}

ChannelSums AffineBackward(const Call& call, Channels channels, const ChannelLines& lines) {
  return WithPass(call, channels, lines, [&]<class T>(ChannelPass<T>&& pass, T) {
    const ElementRun differentiate = ComputedRun(pass, call.f, math::Form::kBackward);
    ChannelSums sums = pass.Reduce([&](const auto& tile) {
      alignas(64) T z[kTileSize];  // Then dz.
      ApplyLines<T>(pass, tile, nullptr, z);
      void* const pointers[] = {z, tile.operand[1], z};
      differentiate(pointers, tile.count, tile.traffic);
      tile.SumEachRun([&](const auto& run) {
        pass.loops().project[run.each](run.line, tile.operand[0] + run.offset, z + run.offset,
                                       tile.operand[2] + run.offset, run.first, run.second,
                                       run.count);
      });
    });
    for (int64_t c = 0; c < channels.count; ++c) {
      sums[c].second -= pass.CentreRounding(c) * sums[c].first;
    }
    return sums;
  });
}

void AddAffine(const Call& call, Channels channels, const ChannelLines& lines) {
  WithPass(call, channels, lines, [&]<class T>(ChannelPass<T>&& pass, T) {
    pass.Map(
        [&](const auto& tile) { ApplyLines<T>(pass, tile, tile.operand[1], tile.operand[2]); });
  });
}

ChannelSums Moments(const Call& call, Channels channels, const std::vector<double>& centre) {
  return WithPass(call, channels, {centre, centre, centre}, [&]<class T>(ChannelPass<T>&& pass, T) {
    return pass.Reduce([&](const auto& tile) { SumMoments(pass, tile, tile.operand[0]); });
  });
}

void CpuAffine(const Call& call, const ChannelArguments& arguments) {
  const int64_t count = arguments.channels.count;
  const ChannelLines lines{std::vector<double>(count),
                           ReadChannelValues(*arguments.values[0].view, count),
                           ReadChannelValues(*arguments.values[1].view, count)};
  if (call.layout.inputs() == 1) return AffineForward(call, arguments.channels, lines);
  const ChannelSums sums = AffineBackward(call, arguments.channels, lines);
  WriteSums(sums, &ChannelSum::second, arguments.gradients[0]);
  WriteSums(sums, &ChannelSum::first, arguments.gradients[1]);
}

void CpuSwish(const Call& call, const ChannelArguments& arguments) {
  const int64_t count = arguments.channels.count;
  const std::vector<double> zeros(count);
  const ChannelLines betas{zeros, ReadChannelValues(*arguments.values[0].view, count), zeros};
  const bool forward = call.layout.inputs() == 1;
  if (count == 1 && arguments.gradients[0] == nullptr) {
    Call plain = call;
    plain.f = swish(betas.scale[0]);
    return CpuElementwise(plain, forward ? math::Form::kForward : math::Form::kBackward);
  }
  if (forward) return SwishForward(call, arguments.channels, betas);
  WriteSums(SwishBackward(call, arguments.channels, betas), &ChannelSum::first,
            arguments.gradients[0]);
}

}  // namespace selfgate
