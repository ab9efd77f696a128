"""The texts that cameras and programs put where a caption belongs."""

import re

_BRANDS = (
    "olympus|om|sony|samsung|minolta|konica minolta|kodak|sanyo|pentax|ricoh|fujifilm|casio|canon|nikon|panasonic"
    "|leica|hp|ge|vivitar|polaroid|praktica|benq|lg|exif|jenoptik|medion|traveler|toshiba|kyocera|rollei"
)
_PLACEHOLDER = re.compile(
    "|".join(
        (
            r"[\s._-]*",
            rf"(({_BRANDS}) )?(digital (still )?camera|dsc|camera pictures)",
            r"<(samsung|digimax|kenox|vluu) .*>|samsung( csc)?",
            r"default|untitled|screenshot|user ?comments?|image ?description|binary comment",
            r"exif_jpeg_\w+|my beautiful picture",
            r"dcim[\\/].*",  # DJI and GoPro
            r"cof|dav|mde|sdr|hdr|ptr|nor|rpt|rhdr|edf|fbt|bty|smart|oznor\w*|oplus_\d+",  # phones' shooting modes
            r"(\w[\w -]*[:=] ?[^;]*;\s*){4,}.*",  # phones' lists of settings
            r"(created with gimp|creator: gd-jpeg|lead technologies|processed with vsco|charset=\w+$).*",
        )
    ),
    re.IGNORECASE | re.DOTALL,
)


def is_placeholder(text: str) -> bool:
    """Return whether a text is blank, or is one that a camera or a program writes into every photo."""
    return bool(_PLACEHOLDER.fullmatch(text[:500]))
