"""Turns an image file into a model's input. Nothing about the model's preprocessing is guessed."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

from selfgate.npy import Array

SUFFIXES = {".jpg", ".jpeg", ".png", ".bmp", ".webp", ".tif", ".tiff"}


@dataclass(frozen=True)
class Images:
    """input = (pixel - mean) * scale, with pixels from 0 to 255, in the model's channel order."""

    scale: Sequence[float] | float | None = None
    mean: Sequence[float] | float = 0.0
    channel_order: str = "rgb"
    size: tuple[int, int] | None = None  # Height and width. The model's own, if it has fixed ones.

    def read(self, file: Path, shape: list[int | None] | None) -> Array:
        if self.scale is None:
            raise ValueError(
                "images need --scale, and perhaps --mean: input = (pixel - mean) * scale"
            )
        if self.channel_order not in ("rgb", "bgr"):
            raise ValueError(f"the channel order is '{self.channel_order}'; expected rgb or bgr")
        *_, first, middle, last = [None] * 3 + (shape or [])
        channels_last = last in (1, 3) and first not in (1, 3)
        channels, height, width = (last, first, middle) if channels_last else (first, middle, last)
        height, width = self.size or (height, width)
        if not height or not width:
            raise ValueError("the model takes images of any size, so they need --size HEIGHT,WIDTH")
        try:
            with Image.open(file) as stored:
                upright = ImageOps.exif_transpose(stored)
                if upright.mode.startswith("I;16"):
                    upright = Image.fromarray((np.asarray(upright) >> 8).astype(np.uint8))
                image = upright.convert("L" if channels == 1 else "RGB")
        except (OSError, Image.DecompressionBombError) as error:
            raise ValueError(f"cannot read the image {file}: {error}") from None
        pixels = np.atleast_3d(np.asarray(image.resize((width, height), Image.Resampling.BILINEAR)))
        pixels = pixels[..., ::-1] if self.channel_order == "bgr" else pixels
        if not {np.size(self.mean), np.size(self.scale)} <= {1, pixels.shape[2]}:
            raise ValueError(f"the mean and scale need 1 value, or {pixels.shape[2]}")
        values: Array = (pixels - np.array(self.mean, float)) * self.scale
        return values if channels_last else values.transpose(2, 0, 1)
