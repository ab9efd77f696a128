"""Learning from corrected captions: each makes its photo an example."""

from collections.abc import Collection, Sequence
from typing import NamedTuple

from nes_hf.data.name_lists import name_key
from nes_hf.modeling.examples import Example
from nes_hf.modeling.features import PhotoFeatures
from nes_hf.modeling.lessons import Lesson
from nes_hf.modeling.memory import Memory
from nes_hf.modeling.taught_names import Name
from nes_hf.parsing.corrections import Correction, read_correction
from nes_hf.parsing.word_corrections import read_word_correction

LONGEST_CORRECTION = 2000  # characters; the rest of a text is not read


class Corrected(NamedTuple):
    """A photo, with its caption before and after the user's edit."""

    file_name: str
    photo: PhotoFeatures
    written: str
    edited: str
    row: str = ""


class Learned(NamedTuple):
    """What one photo's correction taught."""

    file_name: str
    correction: Correction

    def __str__(self) -> str:
        name, _, parent, denied = self.correction
        shown = [f"shows {name}{f' ({parent})' * bool(parent)}"] if name else []
        lacking = [f"shows no {' and no '.join(denied)}"] if denied else []
        return (
            f"{self.file_name} {', and '.join(shown + lacking) or 'teaches nothing: no name was put in or taken out'}."
        )


def correction_lesson(
    memory: Memory, source: str, edits: Sequence[Corrected], unedited: Collection[str] = ()
) -> tuple[Lesson, list[Learned]]:
    """Return the lesson of these edits and the source's earlier ones, less the `unedited`, and what each taught."""
    earlier = next(
        (one for one in (memory.lessons.given if memory.lessons else ()) if one.source == source), Lesson("")
    )
    examples = {example.photo: example for example in earlier.examples if example.row not in unedited}
    names, learned = {name_key(name.name): name for name in earlier.names}, []
    read = read_correction if memory.language.is_english else read_word_correction
    for file_name, photo, written, edited, row in edits:
        found = read(written[:LONGEST_CORRECTION], edited[:LONGEST_CORRECTION], memory)
        learned.append(Learned(file_name, found))
        examples.pop(key := photo.content or file_name, None)
        if any(found):
            examples[key] = Example(photo.vector, key, found.name, found.phrase, list(found.denied), row)
        if found.name:
            known = names.get(name_key(found.name), Name(""))
            names[name_key(found.name)] = Name(found.name, known.parent or found.parent)
    shown = {name_key(example.name) for example in examples.values()}
    return Lesson(source, [name for key, name in names.items() if key in shown], examples=[*examples.values()]), learned
