"""Picture files, decoded as a person sees them: upright, opaque and in 8 bits."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import cache
from io import BytesIO
from os import PathLike
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

from jaxdigits.data.fitting import Shape, as_picture, fit_image
from jaxdigits.errors import InputError, reading

MOST_PIXELS = 250_000_000
FORMATS = ("PNG", "JPEG", "BMP", "GIF", "TIFF", "WEBP", "PPM", "AVIF", "HEIF")
JUNK = {"thumbs.db", "desktop.ini", "__macosx", "icon\r"}
NOTES = {".txt", ".md", ".json", ".xml", ".csv", ".yaml", ".yml", ".aae", ".xmp"}


class Upload(BytesIO):
    """A picture file held in memory."""

    def __str__(self) -> str:
        return "the file"


type Picture = str | PathLike[str] | Upload | Image.Image
PICTURES = str, PathLike, Upload, Image.Image


def is_junk(path: Path) -> bool:
    """What operating systems leave in folders."""
    return path.name.startswith(".") or path.name.lower() in JUNK


def picture_files(folder: Path, above: tuple[Path, ...] = ()) -> list[Path]:
    """Every file below `folder`, in order, but for junk and notes. The rest must decode or be reported."""
    if (real := folder.resolve()) in above:
        raise InputError(f"{folder} links back to {real}, which holds it. Remove the link.")
    files = []
    for path in sorted(folder.iterdir()):
        if is_junk(path):
            continue
        if path.is_dir():
            files += picture_files(path, (*above, real))
        elif path.suffix.lower() not in NOTES and path.name.upper() not in ("README", "LICENSE"):
            files.append(path)
    return files


def picture_size(source: Picture) -> tuple[int, int]:
    """The upright (height, width), from the header alone."""
    with _opened(source) as picture:
        turned = (picture.format != "PNG" or "exif" in picture.info) and picture.getexif().get(0x0112, 1) > 4
        return picture.size if turned else (picture.height, picture.width)


def read_picture(source: Picture, side: int) -> np.ndarray:
    """uint8 (H, W, 1 or 3). A large JPEG is decoded at reduced size, with no side under `side`."""
    with _opened(source) as picture:
        if picture is not source and picture.format != "HEIF":  # whose draft is an embedded thumbnail
            picture.draft(None, (side, side))
        return _pixels(picture)


def read_fitted(source: Picture, shape: Shape) -> np.ndarray:
    """The picture as a uint8 image of `shape`."""
    return fit_image(read_picture(source, 4 * max(shape)), shape)


def to_png(image: np.ndarray) -> bytes:
    """The PNG file of a uint8 image (H, W, C)."""
    as_picture(image).save(file := BytesIO(), "PNG")
    return file.getvalue()


@cache
def _register_heif() -> None:
    import pillow_heif

    pillow_heif.register_heif_opener()


@contextmanager
def _opened(source: Picture) -> Iterator[Image.Image]:
    """Whatever fails in the block is blamed on the picture. A caller's own Pillow image stays open."""
    if not isinstance(source, PICTURES):
        raise InputError(f"A picture is a file's path or a Pillow image, not {type(source).__name__}.")
    name = "the image" if isinstance(source, Image.Image) else source
    with reading(name, "a picture"), _open(source) as picture:
        width, height = picture.size
        if not 0 < width * height <= MOST_PIXELS:
            raise InputError(f"{name} has {width} x {height} pixels, outside the limit of 1 to {MOST_PIXELS:,}.")
        yield picture


def _open(source: Picture) -> AbstractContextManager[Image.Image]:
    if isinstance(source, Image.Image):
        return nullcontext(source)
    _register_heif()
    try:
        return Image.open(source, formats=FORMATS)
    except Image.UnidentifiedImageError:
        raise InputError(f"{source} is not a picture in a known format ({', '.join(FORMATS)}).") from None


def _pixels(picture: Image.Image) -> np.ndarray:
    picture = ImageOps.exif_transpose(picture)
    if picture.mode[0] in "IF":  # Pillow's own conversion clips these to white
        deep = np.nan_to_num(np.asarray(picture, np.float32))
        full = next((full for full in (1, 255, 65535) if deep.max() <= full), deep.max())
        return (deep.clip(0) * (255 / full)).round().astype(np.uint8)[..., None]
    mode = "L" if picture.mode in ("1", "L", "LA") else "RGB"
    if picture.has_transparency_data:
        picture = _flatten(picture.convert("RGBA"))
    return np.atleast_3d(np.asarray(picture.convert(mode)))


def _flatten(picture: Image.Image) -> Image.Image:
    """Lay the picture on white, or on black if all that it shows is light."""
    visible = picture.getchannel("A").point(lambda alpha: 255 * (alpha > 0))
    counts = np.array(picture.convert("L").histogram(visible))
    light = counts[:160].sum() < 0.001 * counts.sum()
    return Image.alpha_composite(Image.new("RGBA", picture.size, "black" if light else "white"), picture)
