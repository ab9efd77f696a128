"""Teaching by example: reading a folder of photos for each name."""

import logging
import unicodedata
from pathlib import Path

from nes_hf.data.folders import photos_under, some
from nes_hf.data.name_lists import name_key
from nes_hf.features.photos import CachedEncoding
from nes_hf.modeling.errors import NesError
from nes_hf.modeling.examples import Example
from nes_hf.modeling.lessons import Lesson
from nes_hf.modeling.modeling_nes import NesModel
from nes_hf.modeling.taught_names import Name

logger = logging.getLogger(__name__)

MOST_EXAMPLES = 20_000


def find_examples(folder: str | Path) -> dict[str, list[Path]]:
    """Return the photos under each of a folder's folders, by that folder's name."""
    if not (top := Path(folder)).is_dir():
        raise NesError(f"{top} is no folder. --examples takes one that holds a folder of photos for each name.")
    found: dict[str, list[Path]] = {}
    spellings, inner, loose = dict[str, str](), dict[str, set[str]](), []
    for number, path in enumerate(photos_under(top)):
        if number == MOST_EXAMPLES:
            raise NesError(f"{top} has over {MOST_EXAMPLES:,} photos, which is the limit. A few for each name will do.")
        first, *rest = path.relative_to(top).parts
        name = " ".join(unicodedata.normalize("NFC", first).replace("_", " ").split())
        if not rest:
            loose.append(first)
        elif not (name_key(name) and name.isprintable()):
            raise NesError(f"The name of the folder {top / first} cannot stand in a caption. Rename it.")
        elif spellings.setdefault(name_key(name), name).casefold().replace("-", " ") != name.casefold().replace(
            "-", " "
        ):
            raise NesError(f"{name} and {spellings[name_key(name)]} read as one name. Rename one of those folders.")
        else:
            found.setdefault(spellings[name_key(name)], []).append(path)
            inner.setdefault(first, set()).add(rest[0] if rest[1:] and not any(map(str.isdigit, rest[0])) else "")
    if not found:
        raise NesError(f"{top} has no folders of photos. Make one for each name, such as {top / 'Biscuit'}.")
    for first, folders in inner.items():
        if len(folders) > 1 and "" not in folders:
            raise NesError(
                f"{top / first} holds only further folders: {some(sorted(folders))}. If those are names, move them up "
                f"into {top}. If all are of {first}, move its photos out of them."
            )
    if empty := sorted(
        one.name for one in top.iterdir() if one.is_dir() and one.name not in inner and one.name[0].isalnum()
    ):
        logger.warning("%d folders hold no photo, and teach nothing: %s.", len(empty), some(empty))
    if loose:
        logger.warning("%d photos lie in no name's folder, and are left out: %s.", len(loose), some(loose))
    return found


def example_lesson(model: NesModel, source: str, photos: dict[str, list[Path]]) -> Lesson:
    """Return a lesson of each name's photos. One that cannot be read is left out, and so is one under two names."""
    encoding, examples = CachedEncoding.of(model), list[Example]()
    given = [(name, path) for name, paths in photos.items() for path in paths]
    places: dict[str, dict[str, Path]] = {}
    for (name, path), features in zip(given, encoding.readable([path for _, path in given]), strict=True):
        if features and name not in places.setdefault(features.content, {}):
            places[features.content][name] = path
            examples.append(Example(features.vector, features.content, name))
    if shared := [next(iter(own.values())) for own in places.values() if len(own) > 1]:
        logger.warning("%d photos are under several names, and are left out: %s.", len(shared), some(shared))
    examples = [example for example in examples if len(places[example.photo]) == 1]
    if lacking := sorted(photos.keys() - {example.name for example in examples}):
        raise NesError(f"No photo of {some(lacking)} can be used. Nothing was taught.")
    return Lesson(source, list(map(Name, photos)), examples=examples)
