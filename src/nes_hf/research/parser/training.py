"""Training the parser on parsed sentences."""

import random
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence

import torch
from torch.nn.functional import cross_entropy
from tqdm import tqdm

from nes_hf.parsing.parser import Parser
from nes_hf.research.parser.corpus import Parsed

EPOCHS, BATCH_WORDS, LEARNING_RATE = 8, 600, 4e-3
LEAST_COUNT = 3  # a rarer word is known only by its spelling
UNKNOWN, UNFINISHED, WITH_PHRASE = 0.06, 0.15, 0.15  # the shares of words hidden, and of sentences cut or excerpted

Batch = tuple[torch.Tensor, ...]


def _stretch(sentence: Parsed, start: int, end: int) -> Parsed:
    """Some of its words, of which any whose head lies elsewhere is a root."""
    heads, roles = sentence.heads[start:end], sentence.roles[start:end]
    inside = [start <= head < end for head in heads]
    heads = [head - start if is_in else place for place, (head, is_in) in enumerate(zip(heads, inside, strict=True))]
    roles = [role if is_in else "ROOT" for role, is_in in zip(roles, inside, strict=True)]
    return Parsed(sentence.words[start:end], sentence.tags[start:end], heads, roles)


def with_fragments(sentences: Sequence[Parsed], draw: random.Random) -> Iterator[Parsed]:
    """Yield the sentences, some in lower case with no full stop, and noun phrases alone, as tags have them."""
    for one in sentences:
        if draw.random() < UNFINISHED and one.words[1:] and one.words[-1] == ".":
            one = _stretch(one._replace(words=[word.lower() for word in one.words]), 0, len(one.words) - 1)
        yield one
        nouns = [place for place, tag in enumerate(one.tags) if tag in ("NN", "NNS") and one.roles[place] != "compound"]
        if nouns and draw.random() < WITH_PHRASE:
            start = noun = draw.choice(nouns)
            while start and one.roles[start - 1] in ("amod", "compound") and start <= one.heads[start - 1] <= noun:
                start -= 1
            yield _stretch(one, start, noun + 1)


def _batches(parser: Parser, sentences: Sequence[Parsed]) -> Iterator[Batch]:
    """The ids, tags, heads and roles of sentences of one length."""
    by_length: dict[int, list[Parsed]] = defaultdict(list)
    for sentence in sentences:
        by_length[len(sentence.words)].append(sentence)
    tags, roles = ({name: row for row, name in enumerate(names)} for names in (parser.tags, parser.roles))
    for length, own in by_length.items():
        for start in range(0, len(own), size := BATCH_WORDS // length):
            batch = own[start : start + size]
            yield (
                parser.ids([one.words for one in batch]),
                torch.tensor([[tags[tag] for tag in one.tags] for one in batch]),
                torch.tensor([one.heads for one in batch]),
                torch.tensor([[roles[role] for role in one.roles] for one in batch]),
            )


def _lengths(ids: torch.Tensor) -> torch.Tensor:
    return torch.full(ids.shape[:1], ids.shape[1])


def train_parser(sentences: Sequence[Parsed], held_out: Sequence[Parsed]) -> tuple[Parser, dict[str, float]]:
    """Return a trained parser, and the shares of held-out words whose tag, head and role it has as its teacher does."""
    torch.manual_seed(0)
    draw, counts = random.Random(0), Counter(word.lower() for one in sentences for word in one.words)
    tags = sorted({tag for one in (*sentences, *held_out) for tag in one.tags})
    roles = sorted({role for one in (*sentences, *held_out) for role in one.roles})
    parser = Parser([word for word, count in counts.most_common() if count >= LEAST_COUNT], tags, roles)
    for table in (parser.words, parser.spellings, parser.distance):
        torch.nn.init.normal_(table.weight, std=0.2)
    batches = list(_batches(parser, list(with_fragments(sentences, draw))))
    optimizer = torch.optim.AdamW(parser.parameters(), LEARNING_RATE, (0.9, 0.95), fused=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, LEARNING_RATE, EPOCHS * len(batches), pct_start=0.05)
    for ids, *truth in tqdm([one for _ in range(EPOCHS) for one in draw.sample(batches, len(batches))], mininterval=10):
        ids = ids.clone()
        ids[..., 0] *= torch.rand(ids.shape[:2]) > UNKNOWN
        pairs = zip(parser(ids, _lengths(ids), truth[1]), truth, strict=True)
        torch.stack([cross_entropy(logits.flatten(0, 1), right.flatten()) for logits, right in pairs]).sum().backward()
        torch.nn.utils.clip_grad_norm_(parser.parameters(), 2.0)
        optimizer.step()
        optimizer.zero_grad()
        schedule.step()
    agreed = []
    for ids, *truth in _batches(parser.eval(), held_out):
        pairs = zip(parser(ids, _lengths(ids)), truth, strict=True)
        agreed.append(torch.stack([(logits.argmax(-1) == right).flatten() for logits, right in pairs]))
    shares = torch.cat(agreed, 1).float().mean(1).tolist()
    return parser, {name: round(share, 3) for name, share in zip(("tags", "heads", "roles"), shares, strict=True)}
