"""Any image's pixels as 8-bit sRGB on white, which is how a viewer shows them."""

import io
from functools import lru_cache

import numpy as np
from PIL import ExifTags, Image, ImageCms, ImageStat

_PROFILE_MODES = {"RGB": "RGB", "CMYK": "CMYK", "GRAY": "L"}
_NEARLY_WHITE = 235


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
