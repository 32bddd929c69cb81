// Made by tools/coefficients.py. Errors are relative, for 16, 32 and 64 bits in turn.
#pragma once

#include "math/common.h"

namespace selfgate::math {

// r coth(r/2) of x = r², |r| <= ln(2)/2. Errors: 3.4e-06, 2.2e-09, 8.5e-19.
template <class M, class V>
SELFGATE_INLINE V CothSeries(M, V x) {
  if constexpr (M::kPrecision == Precision::kHalf) {
    return Horner(x, 2.0, 0.1663909635059493);
  } else if constexpr (M::kPrecision == Precision::kSingle) {
    return Horner(x, 2.0, 0.16666625771569527, -0.002766754588232539);
  } else {
    return Horner(x, 2.0, 0.16666666666666602, -0.002777777777701525, 6.613756321338167e-05,
                  -1.653390206471985e-06, 4.138130132744081e-08);
  }
}

// r coth(r ln(2)/2) of x = r², |r| <= 1/2. Errors: 3.4e-06, 2.2e-09, 8.5e-19.
template <class M, class V>
SELFGATE_INLINE V BinaryCothSeries(M, V x) {
  if constexpr (M::kPrecision == Precision::kHalf) {
    return Horner(x, 2.8853900817779268, 0.11533356607377634);
  } else if constexpr (M::kPrecision == Precision::kSingle) {
    return Horner(x, 2.8853900817779268, 0.11552424704189879, -0.0009214001490796837);
  } else {
    return Horner(x, 2.8853900817779268, 0.11552453009332377, -0.0009250684777217061,
                  1.0582188538243662e-05, -1.27102357756653e-07, 1.5283968146043002e-09);
  }
}

// 2 atanh(s)/s of x = s², |s| <= 1/3. Errors: 1.9e-07, 4.5e-09, 1.3e-18.
template <class M, class V>
SELFGATE_INLINE V AtanhSeries(M, V x) {
  if constexpr (M::kPrecision == Precision::kHalf) {
    return Horner(x, 2.0, 0.6667348495687075, 0.39635909916524764, 0.33984029704016155);
  } else if constexpr (M::kPrecision == Precision::kSingle) {
    return Horner(x, 2.0, 0.6666641622935826, 0.4002153103980201, 0.28001734969432024,
                  0.2801236914343845);
  } else {
    return Horner(x, 2.0, 0.6666666666666631, 0.4000000000015514, 0.2857142854811496,
                  0.2222222395386037, 0.18181744470762257, 0.15386548584745025, 0.13301118676644888,
                  0.12104967606270065, 0.08344866911619042, 0.17009959839551578);
  }
}

// Numerator of Φ(-x) exp(x²/2), until GELU underflows. Errors at x =
// 0.75: 3.0e-08, 2.1e-08, 9.8e-19.
template <class M, class V>
SELFGATE_INLINE V MillsNumerator(M, V x) {
  if constexpr (M::kPrecision == Precision::kHalf) {
    return Horner(x, 0.5, 0.35076570722696476, 0.11311124370919924, 0.015531529047369378);
  } else if constexpr (M::kPrecision == Precision::kSingle) {
    return Horner(x, 0.5, 0.33768349350983967, 0.10583137768526056, 0.01387200416280657);
  } else {
    return Horner(x, 0.5, 0.7536832546430198, 0.5635632748257681, 0.26769901901465554,
                  0.08805260946892111, 0.020695665224523728, 0.0034724419617716868,
                  0.0004019885062485946, 2.9305790978519094e-05, 1.0364208466341714e-06);
  }
}

// Its denominator.
template <class M, class V>
SELFGATE_INLINE V MillsDenominator(M, V x) {
  if constexpr (M::kPrecision == Precision::kHalf) {
    return Horner(x, 1.0, 1.4994082097839603, 0.9226532838219622, 0.2832249386653652,
                  0.03894026872195894);
  } else if constexpr (M::kPrecision == Precision::kSingle) {
    return Horner(x, 1.0, 1.4732492753895126, 0.8871718906633284, 0.26483240000570507,
                  0.034786025214927414);
  } else {
    return Horner(x, 1.0, 2.305251070088904, 2.466450787249775, 1.6166770263788726,
                  0.720909543666914, 0.2292723332112253, 0.05287878082928234, 0.008777579887853352,
                  0.0010102336784657058, 7.345872426682491e-05, 2.5979217986485132e-06);
  }
}

}  // namespace selfgate::math
