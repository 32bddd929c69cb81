// Each rule adds what it finds.
#pragma once

#include <iomanip>

#include "api/errors.h"
#include "api/names.h"
#include "doctor/examination.h"

namespace selfgate::doctor {

using Findings = std::vector<Finding>;

// structure.cc
void CheckNormOrder(const Examination& seen, Findings& found);
void CheckResidualPlacement(const Examination& seen, Findings& found);
void CheckMissingNorm(const Examination& seen, Findings& found);

// signal.cc
void CheckSignalScale(const Examination& seen, Findings& found);
void CheckSignalMean(const Examination& seen, Findings& found);
void CheckChannels(const Examination& seen, Findings& found);
void CheckGradientFlow(const Examination& seen, Findings& found);

// formats.cc
void CheckFinite(const Examination& seen, Findings& found);
void CheckHalfRange(const Examination& seen, Findings& found);
void CheckIntegerRange(const Examination& seen, Findings& found);

// spelling.cc
void CheckBeta(const Examination& seen, Findings& found);
void CheckClampedSigmoid(const Examination& seen, Findings& found);
void CheckHardswishOverflow(const Examination& seen, Findings& found);
void CheckHardSlopes(const Examination& seen, Findings& found);
void CheckTarget(const Examination& seen, Findings& found);

inline constexpr double kLargestHalf = 65504;

// The size of the part of a site's input that depends on the data. NaN if it was not measured.
double SignalOf(const Examination& seen, int site);

inline std::string Short(double number) {
  return std::abs(number) >= 100 && std::abs(number) < 1e6 ? Concat(std::llround(number))
                                                           : Concat(std::setprecision(3), number);
}

inline std::string Percent(double share) { return Concat(std::lround(100 * share), '%'); }

}  // namespace selfgate::doctor
