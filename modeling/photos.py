"""Any image as a viewer shows it, and as an encoder takes it."""

import importlib
import io
import os
import struct
import threading
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from functools import cache, lru_cache
from pathlib import Path
from typing import Any

import numpy as np
from PIL import ExifTags, Image, ImageCms, ImageOps, ImageStat, PngImagePlugin, UnidentifiedImageError

from .errors import NesError, loading, require

STRIP = 3  # times as long as wide; SigLIP takes such a panorama or page for a pattern once it is squashed
_PROFILE_MODES = {"RGB": "RGB", "CMYK": "CMYK", "GRAY": "L"}
_NEARLY_WHITE = 235

MAX_PIXELS = 500_000_000  # the largest multi-shot cameras write 400 million
HEIC_ENDINGS = (".heic", ".heif", ".hif")
RAW_ENDINGS = (
    *(".dng", ".cr2", ".cr3", ".crw", ".nef", ".nrw", ".arw", ".sr2", ".srf", ".raf", ".orf", ".rw2", ".rwl", ".pef"),
    *(".srw", ".x3f", ".3fr", ".iiq", ".raw"),
)
EXTRA_READERS = dict.fromkeys(RAW_ENDINGS, "rawpy") | {".jxl": "imagecodecs"}  # of the extra `raw`
PHOTO_ENDINGS = (".jpg", ".jpeg", ".jpe", ".jfif", ".mpo", ".png", ".webp", ".tif", ".tiff", ".gif", ".bmp", ".avif")
_FORMATS = ("JPEG", "PNG", "WEBP", "TIFF", "GIF", "BMP", "AVIF", "HEIF")
_LARGEST_PROFILE = 64 << 20  # bytes; Pillow refuses a PNG whose colour profile is over 1 MB
_END_OF_JPEG = b"\xff\xd9"
_TURNS = dict(zip(range(2, 9), map(Image.Transpose, (0, 3, 1, 5, 4, 6, 2)), strict=True))  # by EXIF orientation
_RAW_TURNS = {3: _TURNS[3], 5: _TURNS[8], 6: _TURNS[6]}  # by LibRaw's flip
_pillow_limit = threading.RLock()

PhotoSource = str | os.PathLike | bytes | Image.Image


def _to_8_bits(image: Image.Image, white_is_zero: bool) -> Image.Image:
    values = np.nan_to_num(np.asarray(image, dtype=np.float32))
    if image.mode.startswith("I;16"):
        white = 65535.0
    else:  # these modes declare no range
        white = next((top for top in (1.0, 255.0, 65535.0) if values.max() <= top), float(values.max()))
    levels = (values * (255 / white)).round().clip(0, 255).astype(np.uint8)
    grey = Image.fromarray(255 - levels if white_is_zero else levels)
    if isinstance(clear := image.info.get("transparency"), int):
        grey.putalpha(Image.fromarray(values != clear))
    return grey


@lru_cache(maxsize=8)
def _transform(profile: bytes, mode: str) -> ImageCms.ImageCmsTransform | None:
    """None for sRGB itself, and for a profile that is damaged or of another mode: viewers ignore those."""
    try:
        source = ImageCms.ImageCmsProfile(io.BytesIO(profile))
        is_srgb = (source.profile.profile_description or "").startswith("sRGB IEC61966")
        if is_srgb or _PROFILE_MODES.get(source.profile.xcolor_space.strip()) != mode:
            return None
        # Without its one-pixel cache, a transform can be shared by threads.
        return ImageCms.buildTransform(
            source, ImageCms.createProfile("sRGB"), mode, "RGB", flags=ImageCms.Flags.NOCACHE
        )
    except (OSError, ImageCms.PyCMSError):
        return None


def _backdrop(photo: Image.Image, alpha: Image.Image) -> str:
    """Black behind a white drawing, which would vanish on white."""
    drawn = ImageStat.Stat(photo.convert("L"), alpha.point(lambda level: 255 * (level > 127)))
    return "black" if 0 < drawn.count[0] < photo.width * photo.height and drawn.mean[0] > _NEARLY_WHITE else "white"


def to_srgb(image: Image.Image) -> Image.Image:
    """Return a new RGB image, converted from the colour profile that the image carries, with transparency on white."""
    profile = image.info.get("icc_profile")
    if image.mode in ("I", "F") or image.mode.startswith("I;16"):
        # Pillow turns such a TIFF the right way round only at 8 bits and fewer.
        image = _to_8_bits(image, getattr(image, "tag_v2", {}).get(ExifTags.Base.PhotometricInterpretation) == 0)
    alpha = image.convert("RGBA").getchannel("A") if image.has_transparency_data else None
    mode = {"CMYK": "CMYK", "L": "L", "LA": "L"}.get(image.mode, "RGB")
    transform = _transform(profile, mode) if isinstance(profile, bytes) else None
    opaque = image.convert("RGBA") if alpha and mode == "RGB" else image
    photo = transform.apply(opaque.convert(mode)) if transform else opaque.convert("RGB")
    if alpha:
        backdrop = Image.new("RGBA", photo.size, _backdrop(photo, alpha))
        photo.putalpha(alpha)
        photo = Image.alpha_composite(backdrop, photo).convert("RGB")
    return photo


@cache
def _readable_formats() -> list[str]:
    with suppress(ImportError):
        importlib.import_module("pillow_heif").register_heif_opener()
    Image.init()
    return [name for name in _FORMATS if name in Image.OPEN]


@contextmanager
def _without_pillow_limit() -> Iterator[None]:
    """Pillow refuses a 200-megapixel phone photo, so MAX_PIXELS stands in for its limit."""
    with _pillow_limit:
        limits = Image.MAX_IMAGE_PIXELS, PngImagePlugin.MAX_TEXT_CHUNK
        Image.MAX_IMAGE_PIXELS, PngImagePlugin.MAX_TEXT_CHUNK = None, _LARGEST_PROFILE
        try:
            yield
        finally:
            Image.MAX_IMAGE_PIXELS, PngImagePlugin.MAX_TEXT_CHUNK = limits


def _orientation(image: Image.Image) -> int:
    """Viewers show a photo whose EXIF is faulty, so it counts as upright."""
    with suppress(SyntaxError, ValueError, TypeError, OSError, struct.error):
        return int(image.getexif().get(ExifTags.Base.Orientation, 1))
    return 1


def _upright(image: Image.Image, scale: float) -> Image.Image:
    stored = _orientation(image)
    image.load()  # which turns a TIFF, and takes away its orientation
    photo, turn = to_srgb(image), _TURNS.get(_orientation(image))
    photo = photo if turn is None else photo.transpose(turn)
    photo.info = {"reduced_by": scale, "stored_orientation": stored}
    return photo


def _without_end_marker(content: bytes, name: str, min_side: int | None) -> Image.Image:
    """A JPEG that lacks only its end marker looks the same whatever follows it. One that was cut short does not."""
    first, second = (_decode(content + filler + _END_OF_JPEG, name, min_side) for filler in (b"", b"\x55" * 64))
    if first.tobytes() != second.tobytes():
        raise NesError(f"Cannot load {name}: the file is cut short.")
    return first


def _decode(source: bytes | Path, name: str, min_side: int | None) -> Image.Image:
    with ExitStack() as stack:
        try:
            with _without_pillow_limit():
                file = io.BytesIO(source) if isinstance(source, bytes) else source
                image = stack.enter_context(Image.open(file, formats=_readable_formats()))
        except UnidentifiedImageError:
            raise NesError(f"Cannot load {name}: it is not an image in a known format.") from None
        width, height = image.size
        if width * height > MAX_PIXELS:
            raise NesError(f"Cannot load {name}: {width} x {height} is past the limit of {MAX_PIXELS:,} pixels.")
        if width * height > (Image.MAX_IMAGE_PIXELS or 50_000_000):
            stack.enter_context(_without_pillow_limit())
        if min_side:
            image.draft(None, (min_side, min_side))
        try:
            return _upright(image, width / image.width)
        except OSError:
            content = source if isinstance(source, bytes) else source.read_bytes()
            if image.format not in ("JPEG", "MPO") or content.endswith(_END_OF_JPEG):
                raise
    return _without_end_marker(content, name, min_side)


def _from_array(values: Any) -> Image.Image:
    """A NumPy array or a tensor, with its channels first or last, of bytes or of floats from 0 to 1."""
    if hasattr(values, "detach"):
        values = (values.float() if values.is_floating_point() else values).detach().cpu().numpy()
    if values.ndim == 3 and values.shape[0] in (1, 3, 4) and values.shape[2] not in (1, 3, 4):
        values = values.transpose(1, 2, 0)
    if values.ndim not in (2, 3) or values.shape[2:] > (4,) or not values.size:
        raise NesError(
            f"An array of shape {values.shape} is no photo: it needs a height, a width and up to 4 channels."
        )
    white = 65535 if values.dtype == np.uint16 else 1 if values.dtype.kind in "fb" and values.max() <= 1 else 255
    if not 0 <= values.min() <= values.max() <= white:
        raise NesError("A photo's values lie from 0 to 1, or from 0 to 255. Give it as it was before normalising.")
    levels = values if values.dtype == np.uint8 else (values * (255 / white)).round().astype(np.uint8)
    return Image.fromarray(levels[..., 0] if levels.shape[2:] == (1,) else levels)


def _decode_raw(path: Path, min_side: int | None) -> Image.Image:
    """The camera's own preview or, if the file has none, the sensor's data at half size."""
    rawpy = require("rawpy", "raw")
    with path.open("rb") as file, rawpy.imread(file) as raw:
        try:
            preview = raw.extract_thumb()
        except (rawpy.LibRawNoThumbnailError, rawpy.LibRawUnsupportedThumbnailError):
            return _upright(Image.fromarray(raw.postprocess(half_size=True, use_camera_wb=True)), 2)
        is_jpeg = preview.format == rawpy.ThumbFormat.JPEG
        photo = _decode(preview.data, str(path), min_side) if is_jpeg else _upright(Image.fromarray(preview.data), 1)
        turn = _RAW_TURNS.get(raw.sizes.flip) if photo.info["stored_orientation"] == 1 else None
        return photo if turn is None else photo.transpose(turn)


def load_photo(source: PhotoSource, min_side: int | None = None) -> Image.Image:
    """Return an upright sRGB photo from a path, a file's bytes, a PIL image, a NumPy array or a tensor.

    With `min_side`, a large JPEG is decoded at reduced size, and `info["reduced_by"]` says by what factor.
    """
    if isinstance(source, Image.Image):
        return _upright(source, source.info.get("reduced_by", 1))
    if hasattr(source, "ndim"):
        return _upright(_from_array(source), 1)
    if isinstance(source, dict) and (stored := source.get("bytes") or source.get("path")):  # as `datasets` holds it
        return load_photo(stored, min_side)
    if not isinstance(source, str | os.PathLike | bytes):
        raise NesError(f"A photo is a path, bytes, a PIL image or an array, not {type(source).__name__}.")
    name = "the photo" if isinstance(source, bytes) else os.fspath(source)
    if name.lower().endswith(HEIC_ENDINGS):
        require("pillow_heif", "heic")
    with loading(name):
        if name.lower().endswith(RAW_ENDINGS):
            return _decode_raw(Path(name), min_side)
        if name.lower().endswith(".jxl"):
            frames = require("imagecodecs", "raw").jpegxl_decode(Path(name).read_bytes(), index=0)
            return _upright(_from_array(frames.clip(0, 1) if frames.dtype.kind == "f" else frames), 1)
        return _decode(source if isinstance(source, bytes) else Path(source), name, min_side)


@dataclass(frozen=True)
class View:
    """How a photo becomes an encoder's pixels. The fields mean what they mean in open_clip's `PreprocessCfg`."""

    size: int
    mean: Sequence[float]
    std: Sequence[float]
    resize_mode: str = "squash"  # or also `squash_unless_strip`, which takes the middle square of a strip
    interpolation: str = "bicubic"

    def _fit(self, photo: Image.Image) -> Image.Image:
        resample, (width, height) = Image.Resampling[self.interpolation.upper()], photo.size
        if self.resize_mode == "squash_unless_strip" and max(width, height) > STRIP * min(width, height):
            return ImageOps.fit(photo, (self.size, self.size), resample)
        if self.resize_mode.startswith("squash"):
            return photo.resize((self.size, self.size), resample)
        if self.resize_mode == "longest":
            ratio = max(width, height) / self.size
            width, height = max(1, round(width / ratio)), max(1, round(height / ratio))
            left, top = -((self.size - width) // 2), -((self.size - height) // 2)
        else:
            short = min(width, height)
            if max(width, height) > 20 * short:  # enlarging a thin strip whole would exhaust memory
                return ImageOps.fit(photo, (self.size, self.size), resample)
            width, height = int(self.size * width / short), int(self.size * height / short)
            left, top = round((width - self.size) / 2), round((height - self.size) / 2)
        return photo.resize((width, height), resample).crop((left, top, left + self.size, top + self.size))

    def __call__(self, photos: Sequence[Image.Image]) -> Any:
        """Pixel values as a tensor, (photos, 3, size, size)."""
        import torch  # here, so that commands which only list or show photos start at once

        # In NumPy: on a loader's thread, torch would start a second pool of threads, which slows the towers' pool.
        levels = np.stack([np.asarray(self._fit(photo)) for photo in photos]).astype(np.float32)
        mean, std = np.array([self.mean, self.std], np.float32)
        return torch.from_numpy((levels / 255 - mean) / std).permute(0, 3, 1, 2)
