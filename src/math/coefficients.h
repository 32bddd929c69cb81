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
    return Horner(x, 0.29638671875, 0.2001698052348366, 0.0627340295458527, 0.008222955592601161);
  } else {
    return Horner(x, 0.265625, 0.4003942290291042, 0.2993929897511893, 0.14221510385153577,
                  0.04677794878036434, 0.01099457215052823, 0.0018447347921912087,
                  0.00021355639394456588, 1.5568701457338267e-05, 5.505985747744036e-07);
  }
}

// Its denominator.
template <class M, class V>
SELFGATE_INLINE V MillsDenominator(M, V x) {
  if constexpr (M::kPrecision == Precision::kHalf) {
    return Horner(x, 1.0, 1.4994082097839603, 0.9226532838219622, 0.2832249386653652,
                  0.03894026872195894);
  } else if constexpr (M::kPrecision == Precision::kSingle) {
    return Horner(x, 0.5927734375, 0.8733030372670255, 0.5258919312818753, 0.15698561211275683,
                  0.020620231743614197);
  } else {
    return Horner(x, 0.53125, 1.2246646309847304, 1.310301980726443, 0.8588596702637761,
                  0.38298319507304807, 0.12180092701846346, 0.02809185231555624,
                  0.004663089315422093, 0.0005366866416849063, 3.9024947266750734e-05,
                  1.3801459555320225e-06);
  }
}

}  // namespace selfgate::math
