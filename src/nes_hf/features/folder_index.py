"""A folder's photos as they are now, in a FAISS index of their vectors."""

import os
from collections.abc import Sequence
from pathlib import Path

import faiss
import numpy as np
import torch

from nes_hf.data.folders import UNREAD_ENDINGS, picture_paths, warn_of_unread
from nes_hf.data.inputs import is_excluded
from nes_hf.features.photo_cache import read_folder
from nes_hf.features.photos import CachedEncoding, cache_name, status_of
from nes_hf.modeling.datastore import limit_faiss_threads
from nes_hf.modeling.errors import NesError


def _statuses(folder: str, exclude: Sequence[str]) -> dict[bytes, str]:
    """Each photo's status by its path. That of one which cannot be reached is empty."""
    statuses, unread, start = {}, [], len(os.path.join(folder, ""))
    for path in picture_paths(Path(folder)):
        if exclude and is_excluded(path[start:].replace(os.sep, "/"), exclude):
            continue
        if path.lower().endswith(UNREAD_ENDINGS):
            unread.append(path)
            continue
        try:
            statuses[os.fsencode(path)] = status_of(os.stat(path))
        except OSError:
            statuses[os.fsencode(path)] = ""
    warn_of_unread(unread)
    return statuses


class FolderIndex:
    """Takes what the cache knows of unchanged files without opening them, and encodes the others."""

    def __init__(self, folder: str | Path, encoding: CachedEncoding, exclude: Sequence[str] = ()) -> None:
        self.folder, self._paths, self.skipped = os.path.abspath(folder), list[list[bytes]](), list[str]()
        if not (lacking := _statuses(self.folder, exclude)):
            raise NesError(f"There are no photos in {folder}{', but for excluded ones' * bool(exclude)}.")
        self._width, self._indexes = encoding.encoder.width, list[faiss.Index]()
        for block in read_folder(cache_name(encoding.encoder), self.folder):
            unchanged = {path: vector for path, status, vector in block if lacking.get(path) == status}
            self._add(unchanged)
            for path in unchanged:
                del lacking[path]
        new = {}
        for path, photo in zip(lacking, encoding.readable(list(map(os.fsdecode, lacking))), strict=True):
            if photo:
                new[path] = photo.vector.half().numpy().tobytes()
            else:
                self.skipped.append(self._name(path))
        self._add(new)

    def _add(self, vectors: dict[bytes, bytes]) -> None:
        """Each block gets an index, since one that grows is copied again and again. Its code is the cache's float16."""
        if vectors:
            index = faiss.IndexScalarQuantizer(self._width, faiss.ScalarQuantizer.QT_fp16, faiss.METRIC_INNER_PRODUCT)
            index.add_sa_codes(np.frombuffer(b"".join(vectors.values()), np.uint8).reshape(-1, index.code_size))
            self._paths.append(list(vectors))
            self._indexes.append(index)

    def _name(self, path: bytes) -> str:
        return os.fsdecode(path)[len(os.path.join(self.folder, "")) :].replace(os.sep, "/")

    def nearest(self, probes: torch.Tensor, count: int) -> tuple[list[str], torch.Tensor]:
        """Return the names and vectors of the photos that are among so many nearest to any of probes (n, width)."""
        if not self._paths:
            raise NesError(f"No photo in {self.folder} can be read.")
        limit_faiss_threads()
        found = [index.search(probes.numpy(), min(count, index.ntotal)) for index in self._indexes]
        cosines, rows = (np.concatenate(parts, 1) for parts in zip(*found, strict=True))
        blocks = np.concatenate([np.full(own.shape[1], block) for block, (own, _) in enumerate(found)])
        best = np.argsort(-cosines, 1)[:, :count]
        places = sorted(
            set(zip(blocks[best].ravel().tolist(), np.take_along_axis(rows, best, 1).ravel().tolist(), strict=True))
        )
        vectors = np.stack([self._indexes[block].reconstruct(row) for block, row in places])
        return [self._name(self._paths[block][row]) for block, row in places], torch.from_numpy(vectors)
