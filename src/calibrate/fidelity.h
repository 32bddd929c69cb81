// How closely one model's output follows another's, gathered batch by batch.
#pragma once

#include <cstdint>
#include <span>

namespace selfgate::calibrate {

class Fidelity {
 public:
  // Rows of `classes` values count toward top-1 agreement, if there are several.
  void Add(std::span<const double> reference, std::span<const double> candidate, int64_t classes);

  // Infinite if one has a NaN or infinity where the other has not.
  double LargestError() const { return largest_error_; }
  double LargestValue() const { return largest_value_; }
  double RelativeError() const;  // RMS error over RMS value.
  double SqnrDb() const;
  double Cosine() const;
  double Top1Agreement() const;  // NaN without rows.

  // Whether rounding, in a dtype with this epsilon, explains the difference. 0 asks for equality.
  bool IsSame(double epsilon) const;

 private:
  double largest_error_ = 0;
  double largest_value_ = 0;
  double signal_ = 0;
  double noise_ = 0;
  double candidate_power_ = 0;
  int64_t rows_ = 0;
  int64_t agreeing_rows_ = 0;
};

}  // namespace selfgate::calibrate
