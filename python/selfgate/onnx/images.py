"""Turns pixels into a model's input. Nothing about the model's preprocessing is guessed."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageOps, UnidentifiedImageError

from selfgate.npy import Array

WHITE, DEEP_WHITE = 255, 65535
CHANNEL_COUNTS = (1, 3)
# The deviation of photographs, with pixels from 0 to 1, lies well within these.
UNIT_DEVIATIONS = (0.05, 1.0)
# With pixels from 0 to 255, their mean is above this, and their deviation is not above that.
LEAST_PIXEL_MEAN, MOST_PIXEL_DEVIATION = 64, 128


class Layout(NamedTuple):
    """How an input holds one image. None stands for a dynamic extent."""

    channels: int | None
    height: int | None
    width: int | None
    channels_last: bool


def layout_of(shape: Sequence[int | None] | None) -> Layout | None:
    """None if the shape is not that of an image, or of a batch of them."""
    shape = [None] * 4 if shape is None else shape
    if len(shape) not in (3, 4):
        return None
    first, middle, last = shape[-3:]
    if last in CHANNEL_COUNTS and first not in CHANNEL_COUNTS:
        return Layout(last, first, middle, True)
    if first in CHANNEL_COUNTS or (first is None and len(shape) == 4):
        return Layout(first, middle, last, False)
    return None


def _eight_bit(image: Image.Image) -> Image.Image:
    """Pillow's own conversion cuts off deeper pixels at 255."""
    if image.mode not in ("I", "F") and not image.mode.startswith("I;16"):
        return image
    values = np.asarray(image)
    low, high = values.min(), values.max()
    # Pillow gives many 16-bit files as 32-bit integers, and saves them again as that.
    holds_16_bits = image.format in ("PNG", "PPM") or (low >= 0 and WHITE < high <= DEEP_WHITE)
    if image.mode.startswith("I;16") or (image.mode == "I" and holds_16_bits):
        values = values >> 8
    elif image.mode == "F" and low >= 0 and high <= 1:
        values = np.rint(values * WHITE)
    elif not (low >= 0 and high <= WHITE and np.array_equal(values, np.rint(values))):
        raise ValueError(
            f"its 32-bit pixels run from {low:g} to {high:g}, so the value of white is unknown; "
            "save it with 8 or 16 bits, or as floats from 0 to 1"
        )
    return Image.fromarray(values.astype(np.uint8))


def _decode(file: Path, mode: str, in_brief: bool = False) -> Image.Image:
    # Pillow's warnings are of metadata and transparency, which the model never sees.
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        with Image.open(file) as image:
            if in_brief:
                image.draft(None, (1, 1))
            ImageOps.exif_transpose(image, in_place=True)
            return _eight_bit(image).convert(mode)


def why_unreadable(file: Path) -> str | None:
    try:
        _decode(file, "RGB", in_brief=True)
    except UnidentifiedImageError:
        if file.suffix.lower() in Image.registered_extensions():
            return "it is a damaged image, or of an unsupported image type"
        return "it is not a .npy, a .npz or an image of a supported type"
    except MemoryError:
        raise
    except Exception as error:  # The decoders' exceptions share no narrower base.
        return f"the image cannot be read: {error}"
    return None


def _spelled(numbers: Array, prefix: str = "") -> str:
    return ",".join(f"{prefix}{number:.6g}" for number in numbers)


def _check_units(mean: Array, scale: Array) -> None:
    """Libraries publish their means and deviations for pixels from 0 to 1."""
    least, most = UNIT_DEVIATIONS
    unit_mean = mean.min() >= 0 and 0 < mean.max() < 1
    # Beside no mean, one large scale may be meant, as for a model of 16-bit pixels.
    standardises = unit_mean or mean.min() >= LEAST_PIXEL_MEAN or len(set(scale)) > 1

    def scale_within(low: float, high: float) -> bool:
        return bool(standardises and low < scale.min() and scale.max() <= high)

    if scale_within(1 / most, 1 / least) or (unit_mean and (scale == 1).all()):
        deviation = WHITE / scale
    elif unit_mean and scale_within(least, most):
        deviation = WHITE * scale
    elif scale_within(1 / least, MOST_PIXEL_DEVIATION):
        deviation = scale
    elif unit_mean:
        deviation = 1 / scale
    else:
        return
    raise ValueError(
        "input = (pixel - mean) * scale takes pixels from 0 to 255, not from 0 to 1, and a scale "
        f"of 1 over their deviation; give --mean {_spelled(mean * WHITE if unit_mean else mean)} "
        f"--scale {_spelled(deviation, '1/')}"
    )


@dataclass(frozen=True)
class Images:
    """input = (pixel - mean) * scale, with pixels from 0 to 255, in the model's channel order."""

    scale: Sequence[float] | float | None = None
    mean: Sequence[float] | float = 0.0
    channel_order: str = "rgb"
    # Height and width, perhaps with the channels. The model's own, if it has fixed ones.
    size: Sequence[int] | None = None

    def changes_values(self) -> bool:
        scales = self.scale is not None and np.any(np.not_equal(self.scale, 1))
        return bool(scales or np.any(self.mean))

    def require_data(self, data: object) -> None:
        numbers = self.scale is not None or self.size is not None or np.any(self.mean)
        if data is None and (numbers or self.channel_order != "rgb"):
            raise ValueError(
                "--mean, --scale, --size and --channel-order describe --data, and there is none; "
                "made-up input takes only --shape"
            )

    def check(self, channels: int | None) -> None:
        """Refuses options that cannot be applied to pixels of that many channels."""
        if self.scale is None:
            raise ValueError(
                "images need --scale, and perhaps --mean: input = (pixel - mean) * scale"
            )
        if self.channel_order not in ("rgb", "bgr"):
            raise ValueError(f"the channel order is '{self.channel_order}'; expected rgb or bgr")
        if self.channel_order == "bgr" and channels == 1:
            raise ValueError("the model takes grey images, which have no --channel-order")
        mean, scale = np.ravel(self.mean).astype(float), np.ravel(self.scale).astype(float)
        if not {len(mean), len(scale)} <= {1, channels}:
            others = f", or {channels}" if channels not in (None, 1) else ""
            raise ValueError(f"the mean and scale need 1 value{others}")
        if not (np.isfinite(mean).all() and np.isfinite(scale).all() and scale.all()):
            raise ValueError("the mean and scale must be finite, and the scale must not be 0")
        _check_units(mean, scale)

    def extents(self) -> tuple[int | None, int | None, int | None]:
        """The channels, height and width that the size gives."""
        if self.size is None:
            return None, None, None
        if min(self.size, default=0) > 0:
            if len(self.size) == 2:
                return None, self.size[0], self.size[1]
            if len(self.size) == 3 and (layout := layout_of(self.size)):
                return layout[:3]
        raise ValueError(f"the size is {list(self.size)}; expected a height and a width")

    def agrees_with(self, layout: Layout) -> bool:
        pairs = zip(layout[:3], self.extents(), strict=True)
        return all(None in pair or pair[0] == pair[1] for pair in pairs)

    def fitted(self, layout: Layout) -> Layout:
        """With every extent known."""
        if not self.agrees_with(layout):
            raise ValueError(
                f"--size {_spelled(np.array(self.size))} does not fit the model, whose channels, "
                f"height and width are {','.join(str(each or '?') for each in layout[:3])}"
            )
        channels, height, width = (
            own or given for own, given in zip(layout[:3], self.extents(), strict=True)
        )
        if not height or not width:
            raise ValueError("the model takes images of any size, so they need --size HEIGHT,WIDTH")
        return Layout(channels or 3, height, width, layout.channels_last)

    def normalised(self, pixels: Array, channels_last: bool) -> Array:
        along = (-1,) if channels_last else (-1, 1, 1)
        mean, scale = (np.array(each, float).reshape(along) for each in (self.mean, self.scale))
        values: Array = (pixels - mean) * scale
        return values

    def read(self, file: Path, layout: Layout) -> Array:
        assert layout.height and layout.width
        image = _decode(file, "L" if layout.channels == 1 else "RGB")
        resized = image.resize((layout.width, layout.height), Image.Resampling.BILINEAR)
        pixels = np.atleast_3d(np.asarray(resized))
        pixels = pixels[..., ::-1] if self.channel_order == "bgr" else pixels
        values = self.normalised(pixels, channels_last=True)
        return values if layout.channels_last else values.transpose(2, 0, 1)
