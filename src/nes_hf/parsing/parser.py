"""A small English parser, trained from spaCy's. It gives each word its part of speech and the word that it serves."""

import json
import zlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cache, lru_cache
from pathlib import Path

import regex
import torch
from safetensors import safe_open
from safetensors.torch import load_file, save_file
from torch import nn
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence, pad_sequence

WEIGHTS = Path(__file__).with_name("english.safetensors")
LONGEST = 100  # tokens; a longer sentence is parsed in stretches
BUCKETS, WIDTH, HIDDEN, BATCH = 4096, 48, 128, 64
_TOKEN = regex.compile(r"(?i)\pL+(?=n['’]t\b)|n['’]t\b|['’](?:s|re|ll|ve)\b|\pN+|[\pL\pM]+(?:-[\pL\pM]+)*|\S")  # noqa: RUF001


@dataclass(eq=False)
class Token:
    """A word in lower case, with its characters, its Penn Treebank tag, and spaCy's role for it under its head."""

    word: str
    start: int
    end: int
    tag: str = ""
    role: str = ""
    head: "Token | None" = field(default=None, repr=False)
    children: list["Token"] = field(default_factory=list, repr=False)

    @property
    def is_noun(self) -> bool:
        """Whether it is a noun."""
        return self.tag.startswith("NN")

    @property
    def is_verb(self) -> bool:
        """Whether it is a verb."""
        return self.tag.startswith("VB")

    def served_by(self, *roles: str) -> list["Token"]:
        """Return its children in these roles, from left to right."""
        return [child for child in self.children if child.role in roles]

    def ancestors(self) -> Iterator["Token"]:
        """Yield its head, the head of that, and so on."""
        token = self
        while token.head:
            yield (token := token.head)

    def subtree(self) -> list["Token"]:
        """Return it with all below it, from left to right."""
        below = (token for child in self.children for token in child.subtree())
        return sorted([self, *below], key=lambda token: token.start)

    @property
    def first_conjunct(self) -> "Token":
        """The first item of the list that it is in, which has the list's role; or itself."""
        return self.head.first_conjunct if self.role == "conj" and self.head else self


def tokenize(text: str, start: int = 0, end: int | None = None) -> list[Token]:
    """Return the tokens of a stretch of a text, with no grammar yet."""
    found = _TOKEN.finditer(text, start, len(text) if end is None else end)
    return [Token(one[0].lower().replace("’", "'"), *one.span()) for one in found]  # noqa: RUF001


@lru_cache(maxsize=65536)
def _spelling(word: str) -> tuple[int, ...]:
    """The buckets of its endings, its beginning and its shape, by which an unknown word is read."""
    shape = regex.sub(r"\pN+", "0", regex.sub(r"\p{Ll}+", "a", regex.sub(r"\p{Lu}+", "A", word)))
    pieces = [*(word[-length:].lower() for length in (1, 2, 3, 4)), word[:3].lower(), shape]
    return tuple(zlib.crc32(f"{place}{piece}".encode(errors="replace")) % BUCKETS for place, piece in enumerate(pieces))


class Parser(nn.Module):
    """A two-way LSTM, over whose states each word scores every other as its head. A root is its own head."""

    def __init__(self, words: Sequence[str], tags: Sequence[str], roles: Sequence[str]) -> None:
        super().__init__()
        self.rows, self.tags, self.roles = {word: row for row, word in enumerate(words, 1)}, tags, roles
        self.words, self.spellings = nn.Embedding(len(words) + 1, WIDTH), nn.Embedding(BUCKETS, WIDTH)
        self.lstm = nn.LSTM(2 * WIDTH, HIDDEN, 2, batch_first=True, bidirectional=True, dropout=0.2)
        self.as_child, self.as_head, self.tag = (nn.Linear(2 * HIDDEN, size) for size in (HIDDEN, HIDDEN, len(tags)))
        self.distance = nn.Embedding(2 * LONGEST, 1)
        self.role = nn.Sequential(nn.Linear(4 * HIDDEN, HIDDEN), nn.ReLU(), nn.Linear(HIDDEN, len(roles)))

    def ids(self, sentences: Sequence[Sequence[str]]) -> torch.Tensor:
        """Return each word's row and then its buckets, (sentences, words, 7), padded with zeros."""
        rows = ([[self.rows.get(word.lower(), 0), *_spelling(word)] for word in words] for words in sentences)
        return pad_sequence([torch.tensor(row) for row in rows], batch_first=True)

    def forward(
        self, ids: torch.Tensor, lengths: torch.Tensor, heads: torch.Tensor | None = None
    ) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor]:
        """Return each word's logits of tags, of heads, and of roles under `heads` or else under its best head."""
        inputs = torch.cat([self.words(ids[..., 0]), self.spellings(ids[..., 1:]).mean(2)], -1)
        if int(lengths.min()) == ids.shape[1]:  # packing is several times as slow on a CPU
            states = self.lstm(inputs)[0]
        else:
            packed = pack_padded_sequence(inputs, lengths, batch_first=True, enforce_sorted=False)
            states = pad_packed_sequence(self.lstm(packed)[0], batch_first=True)[0]
        states, places = nn.functional.dropout(states, 0.2, self.training), torch.arange(ids.shape[1])
        arcs = (
            self.as_child(states) @ self.as_head(states).mT + self.distance(places - places[:, None] + LONGEST)[..., 0]
        )
        arcs = arcs.masked_fill((places >= lengths[:, None])[:, None], -1e4)
        above = states.take_along_dim((arcs.argmax(-1) if heads is None else heads)[..., None], 1)
        return self.tag(states), arcs, self.role(torch.cat([states, above], -1))

    @torch.no_grad()
    def parse(self, sentences: Sequence[tuple[str, Sequence[Token]]]) -> None:
        """Give the tokens of each text their grammar. An arc that would close a circle is left out."""
        pieces = [(text, own[at : at + LONGEST]) for text, own in sentences for at in range(0, len(own), LONGEST)]
        for start in range(0, len(pieces), BATCH):
            batch = pieces[start : start + BATCH]
            words = [[text[token.start : token.end] for token in own] for text, own in batch]
            best = (logits.argmax(-1).tolist() for logits in self(self.ids(words), torch.tensor([*map(len, words)])))
            for (_, own), *found in zip(batch, *best, strict=True):
                for token, tag, head, role in zip(own, *found, strict=False):
                    token.tag, token.role = self.tags[tag], "ROOT"
                    if token not in (own[head], *own[head].ancestors()):
                        token.head, token.role = own[head], self.roles[role]
                        own[head].children.append(token)

    def save(self, path: Path) -> None:
        """Write the weights in float16, with the words, tags and roles."""
        lists = json.dumps([list(self.rows), self.tags, self.roles], separators=(",", ":"))
        save_file({name: weight.half() for name, weight in self.state_dict().items()}, path, {"lists": lists})


@cache
def english_parser() -> Parser:
    """Return the parser that comes with the package."""
    with safe_open(WEIGHTS, "pt") as file, torch.random.fork_rng([]):
        parser = Parser(*json.loads(file.metadata()["lists"]))
    parser.load_state_dict(load_file(WEIGHTS))
    return parser.eval()
