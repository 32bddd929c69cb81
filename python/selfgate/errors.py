"""The one failure that is neither bad input nor a fault of selfgate's."""


class CheckFailed(ValueError):
    """The result was made and measured, and it is not good enough to hand over."""
