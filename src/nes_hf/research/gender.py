"""The gender-skewed split of See or Guess, section 5.4. It goes by the words in captions, not by the people shown."""

import json
import random
from collections import Counter
from pathlib import Path

from nes_hf.data.captions import Source, captions_of, is_rejected, read_records
from nes_hf.data.destinations import check_new_file
from nes_hf.modeling.english import ENGLISH
from nes_hf.modeling.errors import NesError
from nes_hf.modeling.storage import replacing

_WORDS = ENGLISH.term_list(["male, man, boy, guy, gentleman", "female, woman, girl, lady"])


def names_male(text: str) -> bool:
    """Return whether the text has a word for a man or boy."""
    return "male" in _WORDS.find(text)


def gender_of(text: str) -> str:
    """Return `male` or `female` for a text with words of only that kind, else `other`."""
    found = _WORDS.find(text)
    return found[0] if len(found) == 1 else "other"


def skew(
    captions: Source | str | Path,
    output: str | Path,
    reverse: bool = False,
    ratio: float = 5.0,
    seed: int = 0,
    overwrite: bool = False,
) -> dict[str, int]:
    """Write JSON Lines with `ratio` male captions to each female one, or the reverse for a test set."""
    check_new_file(Path(output), overwrite, [Source.of(captions).name])
    if ratio <= 0:
        raise NesError("The ratio must be above 0.")
    source = Source.of(captions)
    rows = [
        {
            "image_id": caption.image_id,
            "file_name": caption.file_name,
            "caption": caption.text,
            "phrases": record.get("phrases"),
        }
        for where, record in read_records(source)
        if not is_rejected(record)
        for caption in captions_of(record, source, where)
    ]
    genders = [gender_of(str(row["caption"])) for row in rows]
    common, rare = ("female", "male") if reverse else ("male", "female")
    thinned = [number for number, gender in enumerate(genders) if gender == rare]
    random.Random(seed).shuffle(thinned)
    dropped = set(thinned[round(genders.count(common) / ratio) :])
    kept = [number for number in range(len(rows)) if number not in dropped]
    with replacing(Path(output)) as draft:
        lines = (
            json.dumps({key: value for key, value in rows[number].items() if value is not None}) for number in kept
        )
        draft.write_text("".join(f"{line}\n" for line in lines), encoding="utf-8")
    return dict(Counter(genders[number] for number in kept))
