#include "api/batch_norm.h"

#include <cmath>

#include "api/channel_values.h"
#include "api/channelwise.h"
#include "api/checks.h"
#include "api/errors.h"

namespace selfgate {
namespace {

struct Statistics {
  std::vector<double> mean;
  std::vector<double> variance;
};

// Returns the number of channels. Statistics and weights may be non-finite, as they are after an
// overflow in mixed-precision training; that spreads to the output for the caller to see.
int64_t CheckNorm(const Operands& operands, const BatchNorm& norm) {
  const Named& x = operands.all[0];
  if (x.view->device != SELFGATE_CPU) Fail(SELFGATE_BAD_DEVICE, "batch norm needs x on the cpu");
  const int64_t count = x.view->shape[CheckAxis(x, norm.axis)];
  if (!(norm.epsilon >= 0) || std::isinf(norm.epsilon)) {
    Fail(SELFGATE_BAD_ARGUMENT, "epsilon is ", norm.epsilon,
         "; it must be finite and not negative");
  }
  CheckChannelInput({"mean", norm.mean}, x, norm.axis);
  CheckChannelInput({"variance", norm.variance}, x, norm.axis);
  if (norm.weight != nullptr) CheckChannelInput({"weight", norm.weight}, x, norm.axis);
  if (norm.bias != nullptr) CheckChannelInput({"bias", norm.bias}, x, norm.axis);
  if (norm.training != 0 && SizeOf(*x.view) <= count) {
    Fail(SELFGATE_BAD_SHAPE, "x has shape ", Listed{ShapeOf(*x.view)},
         "; training needs more than 1 value per channel");
  }
  return count;
}

// Sums of squares cancel when a channel's mean is large beside its spread. A further pass around
// the mean then mends that; most batches need only the first.
Statistics MeasureBatch(const Named& x, int axis, int64_t count, const Context& context) {
  constexpr double kWorstCancellation = 32;
  constexpr int kMostPasses = 3;
  const Layout layout(Operands{1, 1, {x}});
  const Call call{relu, x.view->dtype, 0, layout, context};
  const double n = static_cast<double>(layout.size()) / static_cast<double>(count);
  std::vector<double> centre(count);
  Statistics batch{centre, centre};
  bool cancelled = true;
  for (int pass = 0; cancelled && pass < kMostPasses; ++pass) {
    const ChannelSums sums = Moments(call, layout.ChannelsAlong(axis, count), centre);
    cancelled = false;
    for (int64_t c = 0; c < count; ++c) {
      const double offset = sums[c].first / n;
      batch.mean[c] = centre[c] + offset;
      batch.variance[c] = std::max(sums[c].second / n - offset * offset, 0.0);
      const double next = call.dtype == SELFGATE_F64 ? batch.mean[c] : float(batch.mean[c]);
      cancelled |= next != centre[c] && offset * offset > kWorstCancellation * batch.variance[c];
      centre[c] = next;
    }
  }
  return batch;
}

Statistics ReadStatistics(const BatchNorm& norm, int64_t count) {
  return {ReadChannelValues(*norm.mean, count), ReadChannelValues(*norm.variance, count)};
}

std::vector<double> ReadOr(const selfgate_view* view, int64_t count, double absent) {
  return view != nullptr ? ReadChannelValues(*view, count) : std::vector<double>(count, absent);
}

ChannelLines LinesOf(const BatchNorm& norm, const Statistics& statistics) {
  const int64_t count = std::ssize(statistics.mean);
  ChannelLines lines{statistics.mean, ReadOr(norm.weight, count, 1), ReadOr(norm.bias, count, 0)};
  for (int64_t c = 0; c < count; ++c) {
    lines.scale[c] /= std::sqrt(statistics.variance[c] + norm.epsilon);
  }
  return lines;
}

void MoveToward(const selfgate_view* running, const std::vector<double>& batch, double correction,
                double momentum) {
  if (running == nullptr) return;
  std::vector<double> values = ReadChannelValues(*running, std::ssize(batch));
  for (size_t c = 0; c < batch.size(); ++c) {
    values[c] = (1 - momentum) * values[c] + momentum * correction * batch[c];
  }
  WriteChannelValues(values, running);
}

}  // namespace

void BatchNormForward(const Activation& f, const Operands& operands, const BatchNorm& norm,
                      const Context& context) {
  const int64_t count = CheckNorm(operands, norm);
  const bool training = norm.training != 0;
  if (training) {
    CheckFinite("momentum", {&norm.momentum, 1}, operands[0]);
    const Named written[] = {{"mean", norm.mean},
                             {"variance", norm.variance},
                             {"running_mean", norm.running_mean},
                             {"running_variance", norm.running_variance}};
    for (const Named& values : written) {
      CheckChannelOutput(values, count, operands);
      for (const Named* other = written; other != &values; ++other) CheckApart(values, *other);
    }
  }
  if (SizeOf(operands[0]) == 0) return;
  const Statistics statistics = training ? MeasureBatch(operands.all[0], norm.axis, count, context)
                                         : ReadStatistics(norm, count);
  const Layout layout(operands);
  AffineForward({f, operands[0].dtype, 0, layout, context}, layout.ChannelsAlong(norm.axis, count),
                LinesOf(norm, statistics));
  if (!training) return;
  const double n = static_cast<double>(layout.size()) / static_cast<double>(count);
  WriteChannelValues(statistics.mean, norm.mean);
  WriteChannelValues(statistics.variance, norm.variance);
  MoveToward(norm.running_mean, statistics.mean, 1, norm.momentum);
  MoveToward(norm.running_variance, statistics.variance, n / (n - 1), norm.momentum);
}

void BatchNormBackward(const Activation& f, const Operands& operands, const BatchNorm& norm,
                       const Named& dweight, const Named& dbias, const Context& context) {
  const int64_t count = CheckNorm(operands, norm);
  const Named& x = operands.all[0];
  const Named& dx = operands.all[2];
  CheckApart(dx, x);
  CheckChannelOutput(dweight, count, operands);
  CheckChannelOutput(dbias, count, operands);
  CheckApart(dweight, dbias);
  std::vector<double> weight_sums(count);
  std::vector<double> bias_sums(count);
  if (SizeOf(*x.view) != 0) {
    const Statistics statistics = ReadStatistics(norm, count);
    ChannelLines lines = LinesOf(norm, statistics);
    const Layout layout(operands);
    const Channels channels = layout.ChannelsAlong(norm.axis, count);
    const ChannelSums sums =
        AffineBackward({f, x.view->dtype, 0, layout, context}, channels, lines);
    // The batch's statistics depend on x too, which adds a line in x to the gradient.
    const double n = static_cast<double>(layout.size()) / static_cast<double>(count);
    for (int64_t c = 0; c < count; ++c) {
      const double variance = statistics.variance[c] + norm.epsilon;
      bias_sums[c] = sums[c].first;
      weight_sums[c] = sums[c].second / std::sqrt(variance);
      lines.shift[c] = -lines.scale[c] * sums[c].first / n;
      lines.scale[c] *= -sums[c].second / (n * variance);
    }
    if (norm.training != 0) {
      const Layout in_place(Operands{2, 3, {x, dx, dx}});
      AddAffine({f, x.view->dtype, 0, in_place, context}, channels, lines);
    }
  }
  WriteChannelValues(weight_sums, dweight.view);
  WriteChannelValues(bias_sums, dbias.view);
}

}  // namespace selfgate
