// A model as the analysis sees it, whatever framework it came from. One node is one value.
#pragma once

#include <selfgate/selfgate.hpp>

#include <span>
#include <string>

#include "graph/line.h"

namespace selfgate::graph {

enum class Op {
  kOpaque,
  kConstant,
  kLinear,  // A convolution or a matrix product with constant weights.
  kNorm,    // A normalisation that its input's statistics may take part in.
  kBlend,   // Gathers or averages elements within their channels, as pools and concatenation do.
  kStep,    // Jumps at some values, as Floor and a cast to an integer do.
  // The rest work on each element by itself.
  kIdentity,
  kMove,   // Moves elements about, as a transpose does.
  kRound,  // Nearly the identity, as a quantize and dequantize pair is.
  kActivation,
  kAdd,
  kSub,
  kMul,
  kDiv,
  kNeg,
  kAbs,
  kMin,
  kMax,
  kPow,
  kSqrt,
  kReciprocal,
  kExp,
  kLog,
  kLog1p,
  kErf,
  kErfc,
  kLess,
  kLessEqual,
  kWhere,
};

// What a node is for in the model, whatever the analysis can compute of it.
enum class Role {
  kOther,
  kInput,
  kLayer,
  kFoldedLayer,  // An exported layer with a bias, which a batch norm may have been folded into.
  kChannelNorm,  // Batch, instance or group norm.
  kFeatureNorm,  // Layer or RMS norm.
  kReduction,
  kDropout,
};

// What a linear layer's weights can take in. An axis of 0 means that side takes nothing.
struct Linear {
  int input_axis = 0;
  int output_axis = 0;
  int64_t inputs = 0;
  int64_t outputs = 0;
  bool padded = false;
  bool can_have_bias = true;
  bool can_refit = true;
  bool takes_norm = false;  // The adapter treats the norm after it as part of it.
};

inline constexpr int kNone = -1;

struct Node {
  Op op = Op::kOpaque;
  std::vector<int> inputs;  // Earlier nodes.
  // The framework's name for the operation. Where that took several nodes, only the last has it,
  // and the framework has no value for the others.
  std::string label;
  double epsilon = 0x1p-23;  // Of the dtype. An opaque node that gives no floats has 0.
  bool escapes = false;      // Something outside the graph sees it.
  // Its dtype is unknown, or its constant may broadcast the variable to a larger shape.
  bool uncertain = false;
  PerChannel constant;
  Activation activation{};
  Linear linear;
  int64_t permutation = 0;  // Two moves with one number move elements alike.
  std::vector<int> users;   // Each listed once.
  Role role = Role::kOther;
  int channel_axis = -1;  // Of a layer's output.
  bool is_half = false;   // It is computed in f16.

  bool IsElementwise() const { return op >= Op::kIdentity; }
  bool IsInner() const { return IsElementwise() && label.empty(); }
  bool IsLayer() const { return role == Role::kLayer || role == Role::kFoldedLayer; }
};

class Graph {
 public:
  // An operation on constants becomes a constant, and one whose constants disagree is opaque.
  int Add(Node node);
  void MarkEscaping(int id);
  void MarkUncertain(int id);
  void Describe(int id, Role role, int channel_axis, bool is_half);

  // For an opaque node that turns out to be a layer once the whole model has been seen.
  void MakeLinear(int id, const Linear& linear);

  int size() const { return static_cast<int>(nodes_.size()); }
  const Node& operator[](int id) const { return nodes_[id]; }
  bool IsConstant(int id) const { return nodes_[id].op == Op::kConstant; }

  // The node that alone uses this one, or kNone.
  int OnlyUser(int id) const;

  // The first input that is not a constant, or kNone.
  int Variable(int id) const;

  // The node as a line in its one variable input, if it is one.
  std::optional<Line> AsLine(int id) const;

 private:
  std::vector<Node> nodes_;
};

// An elementwise node on `count` values of each input.
void Evaluate(const Node& node, std::span<const double* const> inputs, double* out, size_t count);

}  // namespace selfgate::graph
