// Indices too large to simulate a whole grid for.
#include <gtest/gtest.h>
#include <sys/mman.h>

#include <random>

#include "../support.h"
#include "cuda/geometry.h"

namespace selfgate::cuda {
namespace {

TEST(Indexing, DivisorAgreesWithDivision) {
  std::mt19937_64 random(1);
  for (int round = 0; round < 100000; ++round) {
    const auto divisor = static_cast<int64_t>((random() >> (12 + random() % 52)) + 1);
    const auto multiple = static_cast<int64_t>(random() >> (2 + random() % 62)) / divisor * divisor;
    for (const int64_t n : {multiple, multiple + divisor - 1}) {
      int64_t quotient = n;
      ASSERT_EQ(Divisor(divisor).Split(quotient), n % divisor);
      ASSERT_EQ(quotient, n / divisor);
    }
  }
}

TEST(Indexing, TheLastPacketOfAHugeArray) {
  constexpr int64_t kRows = 3, kWidth = (int64_t{1} << 35) + 2, kPitch = kWidth + 5;
  constexpr size_t kBytes = kRows * kPitch * 4;
  void* memory =
      mmap(nullptr, kBytes, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  ASSERT_NE(memory, MAP_FAILED);
  auto* first = static_cast<float*>(memory);
  const View view(first, {kRows, kWidth}, {kPitch, 1});
  const Geometry<1> geometry(Layout(Operands{1, 1, {{"x", &view}}}));
  const Place<1> place = geometry.Locate<4>(geometry.packets - 1);
  EXPECT_EQ(place.count, 2);
  EXPECT_EQ(static_cast<void*>(place.address[0]), first + 2 * kPitch + kWidth - 2);
  munmap(memory, kBytes);
}

TEST(Indexing, SumsInSeveralStages) {
  constexpr int64_t kCount = 1 << 18;
  const test::Array<float> ones(kCount, 1), zero{0};
  test::Array<float> dx(kCount), dbeta(1);
  using test::On;
  swish_backward(On(ones), On(zero), 0, On(ones), On(dx), On(dbeta));
  EXPECT_NEAR(dbeta[0], kCount / 4.0, 0.02);
}

}  // namespace
}  // namespace selfgate::cuda
