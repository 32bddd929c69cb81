// Calls the C interface on views of every kind. A refused call has to write nothing, and an
// accepted one has to give what it gives on contiguous copies, and to write nothing else.
#include <selfgate/selfgate.hpp>

#include <algorithm>
#include <cmath>
#include <cstring>
#include <deque>
#include <vector>

#include "api/arrays.h"
#include "choices.h"
#include "math/activations.h"

namespace selfgate::fuzz {
namespace {

using Bytes = std::vector<uint8_t>;
using Extents = std::vector<int64_t>;
using Views = std::vector<selfgate_view>;
constexpr int64_t kArenaBytes = 1 << 15;
constexpr int64_t kMostElements = 5000;

// Calls visit(address) on each element in row-major order.
template <class Visit>
void ForEachElement(const selfgate_view& view, Visit visit) {
  for (int64_t position = 0; position < SizeOf(view); ++position) {
    int64_t offset = 0;
    int64_t rest = position;
    for (int axis = view.rank; axis-- > 0; rest /= view.shape[axis])
      offset += rest % view.shape[axis] * StrideOf(view, axis);
    visit(static_cast<uint8_t*>(view.data) + offset * ElementSize(view));
  }
}

class Trial {
 public:
  explicit Trial(Choices& choose) : choose_(choose), shape_(choose.Below(5)) {
    int64_t size = 1;
    for (int64_t& extent : shape_) {
      extent = choose.Among<int64_t>({1, 2, 3, 4, 7, 16, 33, 70, 300, 1100, 2, 3, 5, 0});
      if (size * extent > kMostElements) extent = 1;
      size *= std::max<int64_t>(extent, 1);
    }
    // Every byte is the top of a small finite number in every format.
    for (size_t i = 0; i < arena_.size(); ++i)
      arena_[i] = 0x3C + (i * i / 7 % 4) + i % 3 / 2 * 0x80;
  }

  void Run() {
    const int form = choose_.Below(11);
    const int dtype = form == 10 ? SELFGATE_I8 + choose_.Below(2) : choose_.Below(4);
    f_ = {choose_.Rarely() ? 99 : choose_.Below(math::Activations::kCount), {Number(), Number()}};
    axis_ = choose_.Rarely() ? INT32_MIN : choose_.Below(9) - 4;
    const int64_t rank = std::ssize(shape_);
    const bool has_axis = axis_ >= -rank && axis_ < rank;
    const Extents channels{has_axis && !choose_.Rarely() ? shape_[(axis_ + rank) % rank] : 1};
    scales_.assign(choose_.Below(2) == 0 ? 1 : channels[0], Number());
    zero_ = choose_.Among({0, 5, -128, 300});
    // Capitals have the whole shape, and the others one value per channel. `w` and `W` are written.
    const std::string_view roles = kRoles[form];
    Views views;
    for (const char role : roles)
      views.push_back(role < 'a' ? View(shape_, dtype) : View(channels, choose_.Below(4)));

    Bytes wanted = arena_;
    const Bytes before = arena_;
    if (Call(form, views) != SELFGATE_OK)
      return Require(arena_ == before && *selfgate_last_error() != 0, "a refusal writes nothing");
    std::vector<Bytes> copies(views.size());
    Views packed = views;
    for (size_t k = 0; k < views.size(); ++k) {
      ForEachElement(views[k], [&](const uint8_t* at) {
        const auto first = before.begin() + (at - arena_.data());
        copies[k].insert(copies[k].end(), first, first + ElementSize(views[k]));
      });
      packed[k].data = copies[k].data();
      packed[k].strides = nullptr;
    }
    Require(Call(form, packed) == SELFGATE_OK, "contiguous copies are accepted too");
    for (size_t k = 0; k < views.size(); ++k) {
      // Sums follow the memory order, so only their places are checked.
      const bool sums = roles[k] == 'w' || (roles[k] == 'W' && (form == 8 || form == 9));
      const uint8_t* next = copies[k].data();
      if (std::tolower(roles[k]) != 'w') continue;
      ForEachElement(views[k], [&](const uint8_t* at) {
        std::memcpy(&wanted[at - arena_.data()], sums ? at : next, ElementSize(views[k]));
        next += ElementSize(views[k]);
      });
    }
    Require(arena_ == wanted, "the result is that of contiguous copies");
  }

 private:
  static constexpr const char* kRoles[] = {"RW",  "RRW",   "RRW",     "RRRWW",    "RrrW", "RrrRWww",
                                           "RrW", "RrRWw", "RwwrrwW", "RrrrRWww", "RW"};

  selfgate_status Call(int form, const Views& v) const {
    const selfgate_quantization numbers{scales_.data(), std::ssize(scales_), &zero_, 1};
    const auto norm = [&](const selfgate_view* bias, const selfgate_view* running) {
      return selfgate_batch_norm{axis_, 1, 1e-5, &v[1], &v[2], &v[3], bias, running, nullptr, 0.1};
    };
    switch (form) {
      case 0:
        return selfgate_forward(&f_, &v[0], &v[1], nullptr);
      case 1:
        return selfgate_backward(&f_, &v[0], &v[1], &v[2], nullptr);
      case 2:
        return selfgate_gated(&f_, &v[0], &v[1], &v[2], nullptr);
      case 3:
        return selfgate_gated_backward(&f_, &v[0], &v[1], &v[2], &v[3], &v[4], nullptr);
      case 4:
        return selfgate_affine_forward(&f_, &v[0], &v[1], &v[2], axis_, &v[3], nullptr);
      case 5:
        return selfgate_affine_backward(&f_, &v[0], &v[1], &v[2], axis_, &v[3], &v[4], &v[5], &v[6],
                                        nullptr);
      case 6:
        return selfgate_swish_forward(&v[0], &v[1], axis_, &v[2], nullptr);
      case 7:
        return selfgate_swish_backward(&v[0], &v[1], axis_, &v[2], &v[3], &v[4], nullptr);
      case 8: {
        const selfgate_batch_norm settings = norm(&v[4], &v[5]);
        return selfgate_batch_norm_forward(&f_, &v[0], &settings, &v[6], nullptr);
      }
      case 9: {
        const selfgate_batch_norm settings = norm(nullptr, nullptr);
        return selfgate_batch_norm_backward(&f_, &v[0], &settings, &v[4], &v[5], &v[6], &v[7],
                                            nullptr);
      }
      default:
        return selfgate_quantized_forward(&f_, &v[0], &numbers, &numbers, axis_, &v[1], nullptr);
    }
  }

  double Number() {
    return choose_.Rarely() ? choose_.Among<double>({NAN, HUGE_VAL, 1e300, 5e-324})
                            : choose_.Among({1.0, 0.2, 0.5, 1.702, -2.0, 0.0});
  }

  // It stays inside the arena, unless it is so wrong that it has to be refused.
  selfgate_view View(Extents shape, int dtype) {
    if (choose_.Rarely()) dtype = choose_.Below(6);
    if (choose_.Rarely()) shape.resize(choose_.Below(4), 2);
    const int size = kDtypeSizes[dtype];
    Extents strides(shape.size());
    int64_t low = 0, high = 0, dense = 1;
    const int turn = choose_.Below(4);
    for (size_t k = shape.size(); k-- > 0;) {
      const size_t axis = (k + turn) % shape.size();
      strides[axis] = choose_.Among<int64_t>(
          {dense, dense, dense, dense, -dense, 2 * dense, dense + 1, 0, 1, 3});
      const int64_t reach = strides[axis] * std::max<int64_t>(shape[axis] - 1, 0);
      if ((high - low + std::abs(reach) + 1) * size > kArenaBytes) {
        strides[axis] = 0;
        continue;
      }
      (reach < 0 ? low : high) += reach;
      dense = high - low + 1;
      if (shape[axis] == 1 && choose_.Rarely()) strides[axis] = INT64_MIN;
    }
    const int64_t room = kArenaBytes / size - (high - low);
    const int64_t place =
        choose_.Among<int64_t>({next_ / size, next_ / size, next_ / size, room - 1, 0, 1}) % room;
    next_ = ((place + high - low + 1) * size + 7) / 8 * 8;
    selfgate_view view{};
    view.data = &arena_[(place - low) * size];
    view.dtype = dtype;
    view.rank = static_cast<int32_t>(shape.size());
    view.read_only = choose_.Rarely();
    if (choose_.Rarely()) Spoil(view, shape, strides);
    view.shape = kept_.emplace_back(shape).data();
    view.strides = kept_.emplace_back(strides).data();
    return view;
  }

  void Spoil(selfgate_view& view, Extents& shape, Extents& strides) {
    const int way = choose_.Below(7);
    if (way == 0) view.data = nullptr;
    if (way == 1) view.dtype = choose_.Among({-1, 6, INT32_MAX});
    if (way == 2) view.rank = choose_.Among({-1, 65, INT32_MAX});
    if (way == 3) view.device = choose_.Among({1, 2, -1});
    if (way == 4 && !shape.empty()) shape[0] = choose_.Among<int64_t>({-1, INT64_MAX, INT64_MIN});
    if (way == 5 && !shape.empty()) strides[0] = choose_.Among<int64_t>({INT64_MAX, INT64_MIN});
    if (way == 6 && ElementSize(view) > 1) view.data = static_cast<char*>(view.data) + 1;
  }

  Choices& choose_;
  Extents shape_;
  Bytes arena_ = Bytes(kArenaBytes);
  int64_t next_ = 0;
  std::deque<Extents> kept_;
  Activation f_{};
  int32_t axis_ = 0;
  std::vector<double> scales_;
  int32_t zero_ = 0;
};

}  // namespace
}  // namespace selfgate::fuzz

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  selfgate::fuzz::Choices choose({data, size});
  const char* target = selfgate_supported_target(choose.Below(3));
  selfgate_set_target(target != nullptr ? target : selfgate_supported_target(0));
  selfgate::fuzz::Trial(choose).Run();
  return 0;
}
