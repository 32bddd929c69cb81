"""Tells selfgate's refusals of bad input from its faults, which may be ValueErrors too."""

import dis

from selfgate._core.adapters import Refusal


def is_refusal(error: BaseException) -> bool:
    """Whether it is a ValueError from the core's checks, or from a `raise` in this package."""
    if isinstance(error, Refusal):
        return True
    origin = error.__traceback__
    if not isinstance(error, ValueError) or origin is None:
        return False
    while origin.tb_next is not None:
        origin = origin.tb_next
    frame = origin.tb_frame
    # NumPy's compiled code has no frame, so its errors end on a call of ours, not on a raise.
    is_raise = dis.opname[frame.f_code.co_code[origin.tb_lasti]] == "RAISE_VARARGS"
    return is_raise and str(frame.f_globals.get("__name__")).partition(".")[0] == "selfgate"
