"""Nothing is read from an application's own library or preview folder."""

import pytest

from nes_hf.data.folders import pictures_under, refuse_inside_library
from nes_hf.modeling.errors import NesError

OWN = ("Photos Library.photoslibrary", "Old.APLIBRARY", "Catalog Previews.lrdata", "Lightroom Library.lrlibrary")
OWN += ("Work.cocatalog", "CaptureOne/Cache", "iPod Photo Cache")


@pytest.fixture(params=OWN)
def preview(request, tmp_path):
    (folder := tmp_path / "Pictures" / request.param / "inner").mkdir(parents=True)
    (folder / "preview.jpg").touch()
    return folder / "preview.jpg"


def test_a_walk_names_the_library_and_leaves_it_out(preview, tmp_path, caplog):
    photos = [tmp_path / "Pictures" / name for name in ("a.jpg", "Cache/b.jpg", "photoslibrary/c.jpg")]
    for photo in photos:
        photo.parent.mkdir(exist_ok=True)
        photo.touch()
    assert list(pictures_under(tmp_path / "Pictures")) == photos
    assert f"{preview.parent.parent} is left out" in caplog.text


def test_a_link_does_not_lead_into_a_library(preview, tmp_path):
    (links := tmp_path / "links").mkdir()
    (links / "folder").symlink_to(preview.parent)
    (links / "photo.jpg").symlink_to(preview)
    assert list(pictures_under(links)) == []
    for path in (links / "folder", links / "photo.jpg", links / "folder" / "new.csv"):
        with pytest.raises(NesError, match="Export the photos"):
            refuse_inside_library(path)


def test_a_library_that_is_named_is_refused(preview, monkeypatch):
    monkeypatch.chdir(preview.parent)
    for folder in (preview.parent.parent, preview.parent, type(preview)(".")):
        with pytest.raises(NesError, match="Export the photos"):
            list(pictures_under(folder))
