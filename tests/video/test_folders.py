"""A recorder's tree of folders, and the files in it that cannot be read."""

import shutil

import polars as pl
import pytest

from fastcdfg import InputError
from fastcdfg.support.skipping import skipping_unreadable
from fastcdfg.video import find_clips
from tests.samples import noise_frames, write_images
from tests.video.test_frames import write_steps

NESTED = ["2026-03-01/9/00", "2026-03-01/22/00", "2026-03-01/22/05", "2026-03-02/00/00"]


def fill(folder, names, clip):
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(clip, folder / f"{name}.mp4")
    return folder


@pytest.fixture
def tree(tmp_path):
    return fill(tmp_path / "tree", [*NESTED, "top"], write_steps(tmp_path / "a.mp4", "mpeg4", count=3))


def names(source):
    return [clip.name for clip in find_clips(source)]


def test_nested_clips_are_named_by_their_paths(tree):
    (tree / "2026-03-03").mkdir()
    (tree / "2026-03-01/23").mkdir()
    (tree / "2026-03-01/loop").symlink_to(tree)
    write_images(tree / "2026-03-01/22", noise_frames(3))
    write_images(tree / "2026-03-02/snapshots", noise_frames(3))
    assert names(tree) == [*NESTED, "top"]


def test_a_tree_of_image_folders(tmp_path):
    for name in NESTED:
        write_images(tmp_path / name, noise_frames(1))
    assert names(tmp_path) == NESTED


def test_the_search_never_enters_a_domain(tree, caplog):
    fill(tree / "gate", ["train/a", "test/b"], tree / "top.mp4")
    assert names(tree) == [*NESTED, "top"] and "gate is left out" in caplog.text
    with pytest.raises(InputError, match="name one of its subfolders"):
        find_clips(tree / "gate")


def test_unreadable_files_are_skipped_only_among_readable_ones(tree, caplog):
    (tree / "2026-03-01/22/00.mp4").write_bytes(b"")
    write_steps(tree / "2026-03-01/22/05.mp4", "libx264", count=1, spoil=0)
    with pytest.raises(InputError, match="cannot be read as video"):
        find_clips(tree)
    with pytest.raises(InputError, match=r"22/00.mp4 and 1 more could not be read"), skipping_unreadable():
        found = names(tree)
    assert found == [NESTED[0], NESTED[3], "top"] and caplog.text.count("it is skipped") == 2
    with pytest.raises(InputError, match="cannot be read as video"), skipping_unreadable():
        find_clips(tree / "2026-03-01/22")


def test_fit_and_score_finish_their_work_and_then_fail(scenes, command, tmp_path):
    tree = fill(tmp_path / "tree", NESTED, scenes[0] / "train/clip01.mp4")
    (tree / f"{NESTED[1]}.mp4").write_bytes(b"\0" * 100)
    model, scores, heat = tmp_path / "model", tmp_path / "scores.csv", tmp_path / "heat"
    for arguments in (("fit", tree, "--out", model), ("score", model, tree, "--out", scores, "--heat", heat)):
        errors = command(*arguments, status=1).stderr
        assert f"warning: {tree / NESTED[1]}.mp4" in errors and "could not be read" in errors.splitlines()[-1]
    read = [NESTED[0], *NESTED[2:]]
    assert pl.read_csv(scores)["clip"].unique(maintain_order=True).to_list() == read
    assert all((heat / f"{name}.npy").is_file() for name in read)
