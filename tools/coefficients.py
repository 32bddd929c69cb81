"""Fits the approximations in src/math/coefficients.h and prints that file: `make coefficients`.

Each fit is a weighted minimax rational function (Lawson's iteration) whose value at 0 is exact.
Sollya has no rational fit, so this uses mpmath.
"""

from collections.abc import Callable
from dataclasses import dataclass

import mpmath as mp

mp.mp.dps = 70
POINTS = 160
ROUNDS = 40
Function = Callable[[mp.mpf], mp.mpf]


@dataclass
class Fit:
    numerator: list[mp.mpf]
    denominator: list[mp.mpf]
    error: mp.mpf


def minimax(f: Function, end: mp.mpf, degrees: tuple[int, int], slack: Function) -> Fit:
    """Minimises the largest |P/Q - f| / (f * slack) on [0, end], with P(0) = f(0) and Q(0) = 1."""
    top, bottom = degrees
    xs = [end * mp.sin(mp.pi / 2 * i / POINTS) ** 3 for i in range(1, POINTS + 1)]
    ys = [f(x) for x in xs]
    allowed = [y * slack(x) for x, y in zip(xs, ys, strict=True)]
    basis = [
        [x**k for k in range(1, top + 1)] + [-y * x**k for k in range(1, bottom + 1)]
        for x, y in zip(xs, ys, strict=True)
    ]
    origin = f(mp.mpf(0))
    emphasis = [mp.mpf(1)] * POINTS
    qs = [mp.mpf(1)] * POINTS
    fits = []
    for round_ in range(ROUNDS):
        weights = [mp.sqrt(e) / (a * q) for e, a, q in zip(emphasis, allowed, qs, strict=True)]
        rows = mp.matrix([[w * b for b in row] for w, row in zip(weights, basis, strict=True)])
        wanted = mp.matrix([w * (y - origin) for w, y in zip(weights, ys, strict=True)])
        solution = list(mp.lu_solve(rows.T * rows, rows.T * wanted))
        p, q = [origin, *solution[:top]], [mp.mpf(1), *solution[top:]]
        qs = [mp.fdot(q, [x**k for k in range(len(q))]) for x in xs]
        ps = [mp.fdot(p, [x**k for k in range(len(p))]) for x in xs]
        errors = [abs(ps[i] / qs[i] - ys[i]) / allowed[i] for i in range(POINTS)]
        fits.append(Fit(p, q, max(errors)))
        if round_ >= 3:  # The denominator settles first.
            emphasis = [e * error / max(errors) for e, error in zip(emphasis, errors, strict=True)]
    return min(fits, key=lambda fit: fit.error)


def coth(u: mp.mpf) -> mp.mpf:
    return mp.sqrt(u) * mp.coth(mp.sqrt(u) / 2) if u else mp.mpf(2)


def binary_coth(u: mp.mpf) -> mp.mpf:
    return coth(u * mp.ln2**2) / mp.ln2


def atanh(u: mp.mpf) -> mp.mpf:
    return 2 * mp.atanh(mp.sqrt(u)) / mp.sqrt(u) if u else mp.mpf(2)


def mills(a: mp.mpf) -> mp.mpf:
    return mp.ncdf(-a) * mp.exp(a * a / 2)


def no_slack(_: mp.mpf) -> mp.mpf:
    return mp.mpf(1)


def gelu_slack(a: mp.mpf) -> mp.mpf:
    """The accuracy rule widens with GELU's condition number, which is 0 at its minimum."""
    return 1 + 2 * abs(1 - a * mp.npdf(a) / mp.ncdf(-a))


def gelu_slack_16_bit(a: mp.mpf) -> mp.mpf:
    """Tight where the derivative crosses 0, and loose where only bf16 has not underflowed."""
    return min(1 + 30 * abs(a - 0.75), 8) if a < 6.5 else mp.mpf(50)


def emit(name: str, comment: str, polynomials: list[list[mp.mpf]]) -> None:
    half, single, double = (", ".join(repr(float(c)) for c in p) for p in polynomials)
    print(f"""
// {comment}
template <class M, class V> SELFGATE_INLINE V {name}(M, V x) {{
if constexpr (M::kPrecision == Precision::kHalf) {{ return Horner(x, {half}); }}
else if constexpr (M::kPrecision == Precision::kSingle) {{ return Horner(x, {single}); }}
else {{ return Horner(x, {double}); }} }}""")


def errors_of(fits: list[Fit]) -> str:
    return ", ".join(f"{float(fit.error):.1e}" for fit in fits)


def main() -> None:
    print("""// Made by tools/coefficients.py. Errors are relative, for 16, 32 and 64 bits in turn.
#pragma once

#include "math/common.h"

namespace selfgate::math {""")
    for name, what, f, end, degrees in (
        ("CothSeries", "r coth(r/2) of x = r², |r| <= ln(2)/2", coth, 0.3467**2, (1, 2, 5)),
        (
            "BinaryCothSeries",
            "r coth(r ln(2)/2) of x = r², |r| <= 1/2",
            binary_coth,
            0.25,
            (1, 2, 5),
        ),
        ("AtanhSeries", "2 atanh(s)/s of x = s², |s| <= 1/3", atanh, 1 / 9, (3, 4, 10)),
    ):
        fits = [minimax(f, mp.mpf(end), (degree, 0), no_slack) for degree in degrees]
        emit(name, f"{what}. Errors: {errors_of(fits)}.", [fit.numerator for fit in fits])
    fits = [
        minimax(mills, mp.mpf(13.4), (3, 4), gelu_slack_16_bit),
        minimax(mills, mp.mpf(13.4), (3, 4), gelu_slack),
        minimax(mills, mp.mpf(38), (9, 10), gelu_slack),
    ]
    # A common factor changes only the roundings. These gave the least error around GELU's minimum,
    # with and without FMA, over every f32 there and four million f64.
    for fit, factor in ((fits[1], 607 / 1024), (fits[2], 17 / 32)):
        fit.numerator = [c * factor for c in fit.numerator]
        fit.denominator = [c * factor for c in fit.denominator]
    what = f"Φ(-x) exp(x²/2), until GELU underflows. Errors at x = 0.75: {errors_of(fits)}."
    emit("MillsNumerator", f"Numerator of {what}", [fit.numerator for fit in fits])
    emit("MillsDenominator", "Its denominator.", [fit.denominator for fit in fits])
    print("\n}  // namespace selfgate::math")


if __name__ == "__main__":
    main()
