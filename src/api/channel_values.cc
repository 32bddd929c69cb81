#include "api/channel_values.h"

#include <numeric>

#include "api/tiles.h"
#include "cpu/kernels.h"

namespace selfgate {

std::vector<double> ReadChannelValues(const selfgate_view& view, int64_t count) {
  const int64_t size = SizeOf(view);
  std::vector<double> values(size);
  if (size == 0) return values;
  if (view.dtype == SELFGATE_F32 && view.rank == 1 && size == count && StrideOf(view, 0) == 1) {
    std::copy_n(static_cast<const float*>(view.data), size, values.begin());  // The usual case.
    return values;
  }
  const Layout layout(Operands{1, 1, {{"", &view}}});
  ForEachTile(layout, 0, size, kTileSize, [&](void* const* tile, int64_t begin, int64_t length) {
    float widened[kTileSize];
    const auto* singles = static_cast<const float*>(tile[0]);
    if (ElementSize(view) == 2) {
      cpu::ActiveKernels().format[view.dtype]->widen(tile[0], widened, length);
      singles = widened;
    }
    if (view.dtype == SELFGATE_F64) {
      std::copy_n(static_cast<const double*>(tile[0]), length, &values[begin]);
    } else {
      std::copy_n(singles, length, &values[begin]);
    }
  });
  values.resize(count, values[0]);
  return values;
}

void WriteChannelValues(std::span<const double> values, const selfgate_view* view) {
  if (view == nullptr || SizeOf(*view) == 0) return;
  const double sum = SizeOf(*view) == 1 ? std::accumulate(values.begin(), values.end(), 0.0) : 0;
  if (SizeOf(*view) == 1) values = {&sum, 1};
  const Layout layout(Operands{0, 1, {{"", view}}});
  ForEachTile(layout, 0, layout.size(), kTileSize,
              [&](void* const* tile, int64_t begin, int64_t length) {
                if (view->dtype == SELFGATE_F64) {
                  std::copy_n(&values[begin], length, static_cast<double*>(tile[0]));
                } else if (view->dtype == SELFGATE_F32) {
                  std::copy_n(&values[begin], length, static_cast<float*>(tile[0]));
                } else {
                  float singles[kTileSize];
                  std::copy_n(&values[begin], length, singles);
                  cpu::ActiveKernels().format[view->dtype]->narrow(singles, tile[0], length);
                }
              });
}

}  // namespace selfgate
