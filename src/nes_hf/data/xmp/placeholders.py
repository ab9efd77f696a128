"""The texts that cameras and programs put where a caption belongs."""

import re

_BRANDS = (
    "olympus|om|sony|samsung|minolta|konica minolta|kodak|sanyo|pentax|ricoh|fujifilm|casio|canon|nikon|panasonic"
    "|leica|hp|ge|vivitar|polaroid|praktica|benq|lg|jenoptik|medion|traveler|toshiba|kyocera|rollei"
)
# A caption is written over these, so each is narrow enough that no person's sentence fits it.
_PLACEHOLDERS = (
    r"[\s._-]*",
    rf"(({_BRANDS}) )?(digital (still )?camera|dsc|camera pictures)",
    r"<(samsung|digimax|kenox|vluu) [^>]*>|samsung( csc)?|gcm_tag|dcf 1\.0|exif_jpeg_\w+|gc-\w+ image",
    r"default|screenshot|user ?comments?|image ?description|binary comment|my beautiful picture|charset=\w+",
    r"dcim[\\/]\S*",  # DJI and GoPro
    r"cof|dav|mde|sdr|ptr|rpt|rhdr|edf|fbt|bty|oznor\w*|oplus_\d+",  # phones' shooting modes
    r"(filter|format|module): ?[\w-]*; ?\s*(fil\w+intensity|filter|hw-remosaic|touch):.*|r: *\d+ g: *\d+ b: *\d+ x:.*",
    r"created with (the )?gimp|creator: gd-jpeg v1\.0 .*|lead technologies inc\. v1\.01",
    r"processed with vsco(cam)?( with \w+ preset)?",
)
_PLACEHOLDER = re.compile("|".join(_PLACEHOLDERS), re.IGNORECASE | re.DOTALL)


def is_placeholder(text: str) -> bool:
    """Return whether a text is blank, or is one that a camera or a program writes into every photo."""
    return bool(_PLACEHOLDER.fullmatch(text))
