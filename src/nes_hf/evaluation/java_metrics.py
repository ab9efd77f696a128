"""METEOR and SPICE, which exist only as Java programs, through pycocoevalcap."""

import shutil
from collections.abc import Sequence

from nes_hf.modeling.errors import NesError, require


def java_metric(name: str, said: Sequence[list[str]], references: Sequence[Sequence[list[str]]]) -> float:
    """Return `meteor` or `spice`, times 100. They get our tokens, so no line break can shift a caption."""
    if shutil.which("java") is None:
        raise NesError(f"{name.upper()} needs Java, and there is no `java` on the PATH. The other metrics need none.")
    module = require(f"pycocoevalcap.{name}.{name}", "java")
    theirs = {row: [" ".join(words).replace("|", " ") for words in group] for row, group in enumerate(references)}
    ours = {row: [" ".join(words).replace("|", " ")] for row, words in enumerate(said)}
    try:
        return 100 * float(getattr(module, name.title())().compute_score(theirs, ours)[0])
    except Exception as error:
        needs = (
            " It downloads Stanford CoreNLP on first use, and needs an old Java such as 8." if name == "spice" else ""
        )
        raise NesError(f"{name.upper()} cannot run here: {error}.{needs}") from error
