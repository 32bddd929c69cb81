// The one comparison: how closely a value of one model follows another's, gathered batch by batch.
//
// No fixed tolerance can both tell the two GELUs apart and pass a deep model's rounding. So the
// tolerance is tight, and controls show what rounding does to this model. A control is the
// reference's own result with its inner values nudged by `NudgeOf(epsilon)`.
#pragma once

#include "fidelity/channels.h"

namespace selfgate::fidelity {

struct Tensor {
  std::span<const double> values;  // In row-major order.
  std::span<const int64_t> shape;
};

enum class Verdict { kSame, kNotCompared, kDifferent };  // From best to worst.

struct Judgement {
  Verdict verdict = Verdict::kSame;
  std::string reason;  // Empty if they are the same.
};

// About the most that an honest rewrite moves one value, relative to its size.
double NudgeOf(double epsilon);

class Fidelity {
 public:
  // `epsilon` is that of the coarsest dtype that the value is computed in, or 0 for integers.
  explicit Fidelity(double epsilon) : epsilon_(epsilon) {}

  // An extreme batch, such as zeros or large values, looks for a lost guard. It has a wider
  // tolerance, and counts toward no figure but the verdict. On a large one the reference may
  // overflow, and a rewrite need not copy that.
  void Add(Tensor reference, Tensor candidate, std::span<const Tensor> controls = {},
           bool extreme = false, bool large = false);

  // For results that cannot be laid side by side, such as lists of different lengths.
  void AddMismatch(std::string how);

  Judgement Judge() const;

  // Whether each batch's largest error is near its largest noise. A channel that differs may
  // then just have had quiet controls, and more of them would settle it.
  bool IsCloseCall() const { return is_close_call_ && mismatch_.empty() && non_finite_.empty(); }

  const std::string& mismatch() const { return mismatch_; }

  // The errors are infinite if one has a NaN or infinity where the other has not. A batch whose
  // shape changed is lost: all its values count as error.
  double LargestError() const { return total_.error; }
  double LargestValue() const { return largest_value_; }
  double RelativeError() const;  // RMS error over RMS value. Infinite if nothing was compared.
  double SqnrDb() const;
  double WorstChannelSqnrDb() const;
  double Cosine() const;
  double Top1Agreement() const;  // Along the last axis. NaN without rows.

  // What the relative error is likely to stay under on as many other samples.
  double ErrorBound() const;

 private:
  // Sums over samples, for the variance of a ratio.
  struct Spread {
    double count = 0, errors = 0, signals = 0, products = 0;

    void Add(const Tally& sample);
  };

  Tally Compare(size_t index, Tensor reference, Tensor candidate, std::span<const Tensor> controls,
                bool extreme, bool large);
  void AddLost(Tensor reference, Tensor candidate);
  void CountWinners(Tensor reference, Tensor candidate);

  double epsilon_;
  Channels channels_;
  Tally total_;
  Spread spread_;
  double largest_value_ = 0;
  double candidate_power_ = 0;
  double product_ = 0;
  int64_t rows_ = 0;
  int64_t agreeing_rows_ = 0;
  int64_t unequal_ = 0;
  int64_t unequal_controls_ = 0;
  bool shows_signal_ = false;  // Some batch had values well clear of 0 and of its noise.
  bool is_close_call_ = true;
  std::string mismatch_;
  std::string non_finite_;
};

}  // namespace selfgate::fidelity
