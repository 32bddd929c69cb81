// Statistics that plain sums of squares would lose. The PyTorch tests cover the rest.
#include "support.h"

namespace selfgate::test {
namespace {

TEST(BatchNorm, StaysAccurateFarFromZero) {
  constexpr int64_t kChannels = 3, kRows = 30000;
  for (const double mean : {0.0, 4.0, 1e3, 1e6}) {
    const Array<float> x = Normal<float>(kChannels * kRows, 1, 1, mean);
    for (const bool channels_last : {false, true}) {
      const int64_t row = channels_last ? kChannels : 1, channel = channels_last ? 1 : kRows;
      Array<float> y(x.size());
      Array<double> means(kChannels), variances(kChannels);
      const View mean_view(means), variance_view(variances);
      const BatchNorm norm{1,       1,       0,       &mean_view, &variance_view,
                           nullptr, nullptr, nullptr, nullptr,    0};
      batch_norm_forward(leaky_relu(1), {x.data(), {kRows, kChannels}, {row, channel}}, norm,
                         {y.data(), {kRows, kChannels}, {row, channel}});
      for (int64_t c = 0; c < kChannels; ++c) {
        Real sum = 0, squares = 0;
        for (int64_t i = 0; i < kRows; ++i) sum += x[i * row + c * channel];
        for (int64_t i = 0; i < kRows; ++i)
          squares += std::pow(x[i * row + c * channel] - sum / kRows, 2);
        EXPECT_NEAR(variances[c], squares / kRows, 1e-5) << mean;
        EXPECT_NEAR(y[c * channel], (x[c * channel] - sum / kRows) / std::sqrt(squares / kRows),
                    1e-5);
      }
    }
  }
}

}  // namespace
}  // namespace selfgate::test
