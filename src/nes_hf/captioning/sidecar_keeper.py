"""The keeper of the sidecars under one folder."""

import os
from copy import copy
from dataclasses import replace
from pathlib import Path

from nes_hf.captioning.doubtful import list_doubtful
from nes_hf.captioning.keeper import Keeper, locked_ledger
from nes_hf.captioning.old_books import old_books
from nes_hf.captioning.sidecar_books import SidecarBook
from nes_hf.data.outputs import Sidecars


class SidecarKeeper(Keeper):
    """A keeper that never refuses another run, and heeds the ledgers of the folders above and below."""

    target: Sidecars

    def __post_init__(self) -> None:
        super().__post_init__()
        names, by_folder = [photo.file_name for photo in self.given[0].files], dict[Path, list[str]]()
        self._books[""] = self.book = SidecarBook(self.ledger, self.target, "", names)
        for name in names:
            for folder in (self.target.path / name).parents:
                by_folder.setdefault(folder, []).append(name)
        for folder, own in sorted(by_folder.items()):
            other = copy(self.target)
            other.path = other.root = folder
            if folder == self.target.path:
                self.book.adopt(self.ledger, folder, own)
            elif os.access(folder, os.W_OK | os.R_OK) and (other.hidden_file("ledger").exists() or old_books(other)):
                with locked_ledger(other, self.job) as ledger:
                    self.book.adopt(ledger, folder, own)

    def start_over(self) -> None:
        """Let every photo be captioned again."""
        self._begin()
        self.book.start_over()

    def _begin(self) -> None:
        self._flush(self.book)
        refused = self.book.mend()
        for name, reason in refused.items():
            self.summary.fail(name, reason)
        files = [photo for photo in self.given[0].files if photo.file_name not in refused]
        self.given, self.book.file_names = [replace(self.given[0], files=files)], [photo.file_name for photo in files]

    def finish(self) -> None:
        """Also list the photos that were too doubtful for a sidecar."""
        super().finish()
        self.summary.doubtful_list = list_doubtful(self.target.path, self.book.doubtful_rows(self.run))
