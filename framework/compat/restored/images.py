"""The image functions that `scipy.misc` had. As then, they stretch an array that is not uint8 over 0 to 255."""

from typing import Any

import numpy as np

from framework._support.extras import require

_FILTERS = {"nearest": 0, "lanczos": 1, "bilinear": 2, "bicubic": 3, "cubic": 3}


def _pillow() -> Any:
    return require("PIL.Image", "An image function of scipy.misc", "Pillow")


def bytescale(data: Any, cmin: Any = None, cmax: Any = None, high: int = 255, low: int = 0) -> np.ndarray:
    data = np.asarray(data)
    if data.dtype == np.uint8:
        return data
    least, most = data.min() if cmin is None else cmin, data.max() if cmax is None else cmax
    scaled = (data - np.float64(least)) * ((high - low) / (float(most) - float(least) or 1)) + low
    return (scaled.clip(low, high) + 0.5).astype(np.uint8)


def toimage(
    arr: Any,
    high: int = 255,
    low: int = 0,
    cmin: Any = None,
    cmax: Any = None,
    mode: str | None = None,
    channel_axis: int | None = None,
) -> Any:
    data = np.asarray(arr)
    if mode in ("F", "I"):
        return _pillow().fromarray(data.astype("float32" if mode == "F" else "int32"))
    if data.ndim == 3 and channel_axis is None:
        channel_axis = next((data.shape.index(count) for count in (3, 4) if count in data.shape), None)
    if data.ndim != 2 and (data.ndim != 3 or channel_axis is None):
        raise ValueError(f"An image has two axes, or three with one of 3 or 4 channels, not the shape {data.shape}.")
    pixels = bytescale(data if data.ndim == 2 else np.moveaxis(data, channel_axis or 0, -1), cmin, cmax, high, low)
    image = _pillow().fromarray(pixels)
    return image if mode is None else _pillow().frombytes(mode, image.size, image.tobytes())


def fromimage(im: Any, flatten: bool = False, mode: str | None = None) -> np.ndarray:
    if mode is None and im.mode == "P":
        mode = "RGBA" if "transparency" in im.info else "RGB"
    image = im if mode is None else im.convert(mode)
    return np.array(image.convert("F") if flatten else image.convert("L") if image.mode == "1" else image)


def imread(name: Any, flatten: bool = False, mode: str | None = None) -> np.ndarray:
    with _pillow().open(name) as image:
        return fromimage(image, flatten, mode)


def imsave(name: Any, arr: Any, format: str | None = None) -> None:
    toimage(arr, channel_axis=2).save(name, format)


def imresize(arr: Any, size: Any, interp: str = "bilinear", mode: str | None = None) -> np.ndarray:
    """`size` is (rows, columns), a whole percentage or a fraction."""
    image = toimage(arr, mode=mode)
    if np.ndim(size):
        sides = (size[1], size[0])
    else:
        factor = size / 100 if isinstance(size, int | np.integer) else size
        sides = (int(image.width * factor), int(image.height * factor))
    return fromimage(image.resize(sides, _FILTERS[interp]))


def imrotate(arr: Any, angle: float, interp: str = "bilinear") -> np.ndarray:
    return fromimage(toimage(arr).rotate(angle, _FILTERS[interp]))


NAMES = {
    function.__name__: function for function in (bytescale, fromimage, imread, imresize, imrotate, imsave, toimage)
}
