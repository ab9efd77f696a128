"""Captions, their entities and their embeddings, searched exactly with torch or, if they are many, with FAISS."""

import json
import sys
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import faiss
import numpy as np
import torch
from safetensors.torch import load_file, save_file
from torch.nn.functional import normalize

from .errors import NesError, loading
from .storage import (
    ATTRIBUTES,
    NO_CONVERSION,
    read_json,
    read_manifest,
    saving_into,
    verify_files,
    write_json,
    write_manifest,
)
from .terms import TermList, words_of

APPROXIMATE_FROM = 250_000  # captions; below it, exact search costs little beside the image encoder
INDEX_KINDS = ("auto", "exact", "approximate", "reduced", "compressed")
_BLOCK = 32_768


@dataclass(frozen=True)
class Entry:
    """One caption of a datastore."""

    caption: str
    entities: list[str]
    image_id: str | None = None

    def to_line(self) -> bytes:
        """Return its line of captions.jsonl."""
        row = {name: value for name, value in vars(self).items() if value is not None}
        return json.dumps(row, ensure_ascii=False, separators=(",", ":")).encode() + b"\n"


def text_mark(caption: str) -> int:
    """Return a number that is equal, within one process, for captions that differ only in case and punctuation."""
    return hash(tuple(words_of(caption)))


def image_mark(image_id: str) -> int:
    """Return such a number for an image id."""
    return hash(("image", image_id))


def limit_faiss_threads() -> None:
    """Give FAISS torch's number of threads, or one on macOS, where their two copies of OpenMP crash together."""
    faiss.omp_set_num_threads(1 if sys.platform == "darwin" else torch.get_num_threads())


def _keys_of(index: Any) -> Iterator[torch.Tensor]:
    for start in range(0, index.ntotal, _BLOCK):
        yield normalize(torch.from_numpy(index.reconstruct_n(start, min(_BLOCK, index.ntotal - start))), dim=-1)


class ExactSearch:
    """Finds the nearest rows of a FAISS index by matrix products in torch."""

    def __init__(self, index: Any) -> None:
        self.axes = None
        if isinstance(index, faiss.IndexPreTransform):  # whose keys all lie along its few axes, and are searched there
            pca: Any = faiss.downcast_VectorTransform(index.chain.at(0))
            self.axes = torch.from_numpy(faiss.vector_to_array(pca.A)).view(pca.d_out, pca.d_in)
            reduced = index.index.reconstruct_n(0, index.ntotal) - faiss.vector_to_array(pca.b)
            self.keys = normalize(torch.from_numpy(reduced), dim=-1)
            return
        self.keys = torch.empty(index.ntotal, index.d)
        for block, keys in zip(self.keys.split(_BLOCK), _keys_of(index), strict=False):
            block.copy_(keys)

    def search(self, queries: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
        """Return cosines and rows as FAISS does: nearest first, and row -1 where the index runs out."""
        cosines, rows = np.zeros((len(queries), count), np.float32), np.full((len(queries), count), -1)
        found, step = min(count, len(self.keys)), max(32, 2**25 // max(1, len(self.keys)))
        for start in range(0, len(queries), step):
            with torch.autocast("cpu", enabled=False):
                block = torch.from_numpy(queries[start : start + step])
                nearest = ((block if self.axes is None else block @ self.axes.T) @ self.keys.T).topk(found)
            cosines[start : start + step, :found], rows[start : start + step, :found] = nearest
        order = np.lexsort((-rows, -cosines, rows < 0))  # equal captions keep the order that FAISS gives them
        return np.take_along_axis(cosines, order, 1), np.take_along_axis(rows, order, 1)


def build_index(keys: torch.Tensor, kind: str = "auto") -> Any:
    """Return a FAISS index of the keys, of one of the kinds in docs/formats.md."""
    if kind not in INDEX_KINDS:
        raise NesError(f"Unknown index {kind!r}. Choose from: {', '.join(INDEX_KINDS)}.")
    count, width = keys.shape
    if kind == "auto":
        kind = "approximate" if count >= APPROXIMATE_FROM else "exact"
    clusters = int(count**0.5)
    if kind == "exact" or count < 10_000 or width % 2:  # too few vectors to fit a quantiser on
        recipe = "SQfp16"
    elif kind == "reduced":
        recipe = f"PCA{max(1, width // 3)},SQ8"
    elif kind == "compressed":
        recipe = f"PQ{next(parts for parts in range(max(1, width // 6), width + 1) if width % parts == 0)}np"
    else:
        recipe = f"IVF{clusters},PQ{width // 2}x4fs,Refine(SQ8)"
    limit_faiss_threads()
    index: Any = faiss.index_factory(width, recipe, faiss.METRIC_INNER_PRODUCT)
    if recipe.startswith("IVF"):
        coarse = faiss.extract_index_ivf(index)
        coarse.cp.niter, coarse.nprobe, index.k_factor = 8, max(16, clusters // 10), max(12, 2048 // width)
    if not index.is_trained:
        sample = np.random.default_rng(0).permutation(count)[: max(10_000, 40 * clusters)]
        index.train(keys[sample].float().numpy())
    if recipe.startswith("PCA"):  # it would store the axes that it drops, too
        pca: Any = faiss.downcast_VectorTransform(index.chain.at(0))
        pca.PCAMat.clear()
    for block in keys.split(_BLOCK):
        index.add(block.float().numpy())
    return index


class Datastore:
    """Captions with the retrieval encoder's vectors in `index`, and any other encoder's in `features`."""

    def __init__(
        self,
        lines: bytes,
        index: Any,
        features: torch.Tensor | None,
        terms: TermList,
        encoders: dict[str, Any],
        hubness: torch.Tensor | None = None,
    ) -> None:
        self.hubness = hubness  # (captions,): how much of each one's cosine it has with any photo
        self.lines, self.index, self.features, self.terms, self.encoders = lines, index, features, terms, encoders
        # Rows stay as bytes until they are retrieved; a million parsed ones would take seconds and a gigabyte.
        self._ends = np.flatnonzero(np.frombuffer(lines, np.uint8) == ord("\n")) + 1

    def __len__(self) -> int:
        return len(self._ends)

    def __getitem__(self, row: int) -> Entry:
        return Entry(**json.loads(self.lines[self._ends[row - 1] if row else 0 : self._ends[row]]))

    def entries(self, most: int | None = None) -> Iterable[Entry]:
        """Yield all entries, or about `most` spread evenly."""
        return (self[row] for row in range(0, len(self), max(1, len(self) // most) if most else 1))

    def features_of(self, rows: torch.Tensor) -> torch.Tensor:
        """Return feature vectors, (*rows.shape, width), with zeros for row -1."""
        flat = rows.clamp(min=0).flatten()
        if self.features is None:
            limit_faiss_threads()
            vectors = torch.from_numpy(self.index.reconstruct_batch(flat.numpy()))
        else:
            vectors = self.features[flat].float()
        return normalize(vectors, dim=-1).view(*rows.shape, vectors.shape[-1]) * (rows >= 0)[..., None]

    def all_features(self) -> Iterable[torch.Tensor]:
        """Yield every feature vector, a block at a time."""
        return (self.features_of(rows) for rows in torch.arange(len(self)).split(_BLOCK))

    def all_keys(self) -> Iterable[torch.Tensor]:
        """Yield every vector of the retrieval encoder, a block at a time."""
        return _keys_of(self.index)

    @cached_property
    def _searcher(self) -> Any:
        return self.index if isinstance(self.index, faiss.IndexRefine) else ExactSearch(self.index)

    @cached_property
    def _marks(self) -> np.ndarray:
        marks = ((text_mark(entry.caption), image_mark(entry.image_id or "")) for entry in self.entries())
        return np.fromiter(marks, dtype=(np.int64, 2), count=len(self))

    def release(self) -> None:
        """Free the memory that searching took. The next search takes it again."""
        for name in ("_searcher", "_marks"):
            vars(self).pop(name, None)

    def search(
        self, queries: torch.Tensor, count: int, exclude: Sequence[Collection[int]] | None = None, index: Any = None
    ) -> tuple[torch.Tensor, torch.Tensor]:
        """Return the nearest captions' cosines and rows, both (queries, count), with row -1 past the last.

        `exclude` gives each query the marks of captions and images that it must not retrieve.
        """
        limit_faiss_threads()
        vectors, searcher = queries.float().cpu().numpy(), self._searcher if index is None else index
        cosines, rows = np.zeros((len(vectors), count), np.float32), np.full((len(vectors), count), -1)
        pending, depth = list(range(len(vectors) if count else 0)), count + (6 if exclude else 0)
        while pending:
            found, short = searcher.search(vectors[pending], depth), []
            for query, near, nearest_rows in zip(pending, *found, strict=True):
                allowed = nearest_rows >= 0
                for mark in exclude[query] if exclude else ():
                    allowed &= (self._marks[nearest_rows] != mark).all(-1)
                taken = min(count, int(allowed.sum()))
                cosines[query, :taken], rows[query, :taken] = near[allowed][:taken], nearest_rows[allowed][:taken]
                if taken < count and nearest_rows[-1] >= 0:
                    short.append(query)
            pending, depth = short, depth * 4
        return torch.from_numpy(cosines), torch.from_numpy(rows)

    def hubness_of(self, rows: torch.Tensor) -> torch.Tensor:
        """Return each row's hubness, which is 0 in a datastore that has none."""
        return torch.zeros(rows.shape) if self.hubness is None else self.hubness[rows]

    def search_for_photos(
        self, queries: torch.Tensor, count: int, depth: int, exclude: Sequence[Collection[int]] | None = None
    ) -> tuple[torch.Tensor, torch.Tensor]:
        """Return what `search` does once hubness is taken off, which is done for `depth` times as many captions."""
        if self.hubness is None:
            return self.search(queries, count, exclude)
        cosines, rows = self.search(queries, count * depth, exclude)
        scores = (cosines - self.hubness[rows]).masked_fill(rows < 0, -torch.inf)
        order = scores.argsort(descending=True, stable=True)[:, :count]
        return cosines.gather(1, order), rows.gather(1, order)

    def save(self, folder: Path) -> None:
        """Write the datastore into a folder, in place of an earlier one."""
        with saving_into(folder) as draft:
            (draft / "captions.jsonl").write_bytes(self.lines)
            (draft / "index.faiss").write_bytes(faiss.serialize_index(self.index).data)
            write_json(draft / "terms.json", self.terms.forms)
            if self.features is not None:
                save_file({"features": self.features.half().contiguous()}, draft / "features.safetensors")
            if self.hubness is not None:
                save_file({"hubness": self.hubness.contiguous()}, draft / "hubness.safetensors")
            write_manifest(draft, "datastore", sorted(draft.iterdir()), captions=len(self), encoders=self.encoders)
            (draft / ATTRIBUTES).write_text(NO_CONVERSION)

    @classmethod
    def load(cls, folder: Path, verify: bool = True) -> "Datastore":
        """Read a datastore from its folder."""
        manifest = read_manifest(folder, "datastore")
        limit_faiss_threads()
        if verify:
            verify_files(folder, manifest)
        with loading(f"the datastore {folder}"), (folder / "index.faiss").open("rb") as file:
            features, hubness = (
                load_file(folder / f"{name}.safetensors")[name] if f"{name}.safetensors" in manifest["files"] else None
                for name in ("features", "hubness")
            )
            return cls(
                (folder / "captions.jsonl").read_bytes(),
                faiss.read_index(faiss.PyCallbackIOReader(file.read)),  # type: ignore[attr-defined]
                features,
                TermList(read_json(folder / "terms.json")),
                manifest["encoders"],
                hubness,
            )
