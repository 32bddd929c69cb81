// Numbers that may differ by channel, and the line scale · x + shift made of them.
#pragma once

#include <algorithm>
#include <optional>
#include <vector>

namespace selfgate::graph {

struct PerChannel {
  std::vector<double> values;
  int axis = 0;  // Counted from the end, so negative; 0 for a single value.

  double operator[](size_t channel) const { return values[values.size() == 1 ? 0 : channel]; }
  bool IsScalar() const { return values.size() == 1; }

  bool AllEqual(double value) const {
    return std::ranges::all_of(values, [value](double each) { return each == value; });
  }

  bool Matches(const PerChannel& other) const {
    return IsScalar() || other.IsScalar() ||
           (axis == other.axis && values.size() == other.values.size());
  }

  // Becomes a single value if the channels agree.
  void Collapse() {
    if (AllEqual(values[0])) {
      values.resize(1);
      axis = 0;
    }
  }
};

// The two have to match.
template <class Operation>
PerChannel Combine(const PerChannel& a, const PerChannel& b, Operation operation) {
  PerChannel result = a.IsScalar() ? b : a;
  for (size_t c = 0; c < result.values.size(); ++c) result.values[c] = operation(a[c], b[c]);
  return result;
}

struct Line {
  PerChannel scale{{1}};
  PerChannel shift{{0}};

  bool IsScalar() const { return scale.IsScalar() && shift.IsScalar(); }
  const PerChannel& Widest() const { return scale.IsScalar() ? shift : scale; }

  // How many elementwise operations it takes.
  int Steps() const { return (scale.AllEqual(1) ? 0 : 1) + (shift.AllEqual(0) ? 0 : 1); }

  // This line and then `next`, unless their channels lie along different axes.
  std::optional<Line> Then(const Line& next) const {
    if (!Widest().Matches(next.Widest())) return std::nullopt;
    const auto times = [](double a, double b) { return a * b; };
    return Line{Combine(scale, next.scale, times),
                Combine(Combine(shift, next.scale, times), next.shift,
                        [](double a, double b) { return a + b; })};
  }
};

}  // namespace selfgate::graph
