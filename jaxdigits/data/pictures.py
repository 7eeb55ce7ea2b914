"""Picture files, decoded as a person sees them: upright and opaque."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import cache
from io import BytesIO
from os import PathLike
from typing import Any, NamedTuple

import numpy as np
from PIL import ExifTags, Image, ImageOps
from xxhash import xxh3_64_intdigest

from jaxdigits.data.copies import fingerprints
from jaxdigits.data.fitting import MAX_KEPT_SIDE, as_picture
from jaxdigits.errors import InputError, reading

MAX_PIXELS = 250_000_000
FORMATS = ("PNG", "JPEG", "BMP", "GIF", "TIFF", "WEBP", "PPM", "AVIF", "HEIF")
DETAIL = 4  # a JPEG is decoded at no less than this many times the size that it is fitted to
OTHER_BYTE = {";16B": ";16L", ";16L": ";16B", ";16N": ";16B"}  # JAX runs only where the native order is "L"


class Upload(BytesIO):
    """A picture file held in memory. `name` is for messages."""

    def __init__(self, content: bytes, name: str = "the file") -> None:
        super().__init__(content)
        self.name = name

    def __str__(self) -> str:
        return self.name


class Decoded(NamedTuple):
    """`pixels` are as `read_picture` gives them."""

    pixels: np.ndarray
    fingerprint: int


type Picture = str | PathLike[str] | Upload | Image.Image
PICTURES = str, PathLike, Upload, Image.Image


def picture_size(source: Picture) -> tuple[int, int]:
    """The upright (height, width), from the header alone."""
    with _opened(source) as picture:
        return _upright_size(picture)


def read_picture(source: Picture, side: int) -> np.ndarray:
    """(H, W, 1 or 3): uint8, or a deeper picture's own values. A large JPEG is reduced, with no side under `side`."""
    with _opened(source) as picture:
        return _pixels(picture, source, side)


def decode(source: Picture, side: int) -> Decoded:
    """`read_picture`, with the picture's fingerprint."""
    with _opened(source) as picture:
        return _decode(picture, source, side)


def peek(source: Picture, largest: int) -> Decoded | tuple[int, int]:
    """`decode` for a picture with no side over `largest`, and `picture_size` for any other."""
    with _opened(source) as picture:
        return _decode(picture, source, largest) if max(picture.size) <= largest else _upright_size(picture)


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
        if not 0 < width * height <= MAX_PIXELS:
            raise InputError(f"{name} has {width} x {height} pixels, outside the limit of 1 to {MAX_PIXELS:,}.")
        yield picture


def _open(source: Picture) -> AbstractContextManager[Image.Image]:
    if isinstance(source, Image.Image):
        return nullcontext(source)
    _register_heif()
    try:
        return Image.open(source, formats=FORMATS)
    except Image.UnidentifiedImageError:
        raise InputError(f"{source} is not a picture in a known format ({', '.join(FORMATS)}).") from None


def _upright_size(picture: Image.Image) -> tuple[int, int]:
    """Pillow gives a TIFF's size upright already, and would decode a PNG to look for EXIF after its pixels."""
    tagged = picture.format != "TIFF" and (picture.format != "PNG" or "exif" in picture.info)
    turned = tagged and picture.getexif().get(ExifTags.Base.Orientation) in (5, 6, 7, 8)
    return picture.size if turned else (picture.height, picture.width)


def _decode(picture: Any, source: Picture, side: int) -> Decoded:
    """The pixels of a large JPEG depend on `side`, so it is known by its bytes, which are read once for both uses."""
    if picture.format in ("JPEG", "MPO") and max(picture.size) > MAX_KEPT_SIDE:
        picture.fp.seek(0)
        content = picture.fp.read()
        with _open(copy := Upload(content)) as again:
            return Decoded(_pixels(again, copy, side), xxh3_64_intdigest(content))
    pixels = _pixels(picture, source, side)
    return Decoded(pixels, int(fingerprints(pixels[None])[0]))


def _pixels(picture: Image.Image, source: Picture, side: int) -> np.ndarray:
    if picture is not source and picture.format != "HEIF":  # whose draft is an embedded thumbnail
        picture.draft(None, (side, side))
    low_bytes = None if picture is source else _low_bytes(picture, source)
    if picture is source:
        picture = ImageOps.exif_transpose(picture)
    else:
        ImageOps.exif_transpose(picture, in_place=True)
    if picture.mode[0] in "IF":  # Pillow's own conversion clips these to white
        return np.nan_to_num(np.asarray(picture), posinf=0, neginf=0)[..., None]
    if low_bytes is not None and (values := np.asarray(picture))[..., 3:].min(initial=255) == 255:
        return (values.astype(np.uint16) << 8 | low_bytes)[..., :3]
    mode = "L" if picture.mode in ("1", "L", "LA") else "RGB"
    if picture.has_transparency_data:
        picture = _flatten(picture.convert("RGBA"))
    return np.atleast_3d(np.asarray(picture if picture.mode == mode else picture.convert(mode)))


def _low_bytes(picture: Any, source: Picture) -> np.ndarray | None:
    """Of 16-bit colour, Pillow keeps the high bytes. Told the other byte order, it gives the low ones."""
    if picture.mode not in ("RGB", "RGBA") or picture.format not in ("PNG", "TIFF") or not picture.tile:
        return None
    plain = isinstance(arguments := picture.tile[0].args, str)
    if not (other := OTHER_BYTE.get((arguments if plain else arguments[0]).removeprefix(picture.mode))):
        return None
    with _open(source) as again:
        layout = picture.mode + other
        again.tile = [tile._replace(args=layout if plain else (layout, *tile.args[1:])) for tile in picture.tile]  # type: ignore[attr-defined]
        return np.asarray(ImageOps.exif_transpose(again))


def _flatten(picture: Image.Image) -> Image.Image:
    """Lay the picture on white, or on black if all that it shows is light."""
    visible = picture.getchannel("A").point(lambda alpha: 255 * (alpha > 0))
    counts = np.array(picture.convert("L").histogram(visible))
    light = counts[:160].sum() < 0.001 * counts.sum()
    return Image.alpha_composite(Image.new("RGBA", picture.size, "black" if light else "white"), picture)
