import re
import shutil

import numpy as np
import pytest
from polars.testing import assert_frame_equal

from fastcdfg import InputError, features, load_results, sweep
from fastcdfg.datasets.domains import open_domains
from fastcdfg.support.skipping import collecting_skipped
from fastcdfg.sweeps.leakage import refuse_shared_footage
from fastcdfg.sweeps.results import TABLES
from tests.samples import write_images


def write_clip_that_fails_midway(folder):
    """Its second frame has another aspect ratio."""
    write_images(folder, [np.full((60, 80), 9, np.uint8), np.full((60, 20), 9, np.uint8)])


def test_a_sweep_skips_unreadable_clips_marks_every_output_and_is_whole_once_repaired(
    scenes, network, tmp_path, command
):
    camera, out = shutil.copytree(scenes[0], tmp_path / "plaza"), tmp_path / "out"
    (camera / "test/clip02.mp4").write_text("not a video")
    write_clip_that_fails_midway(camera / "train/midway")
    options = {"descriptor": network, "transfer": ["none", "pca"]}
    line = ["sweep", camera, scenes[1], "--descriptor", network, "--transfer=none", "--transfer=pca"]
    done = command(*line, "--out", out, status=1)
    assert len(re.findall("^warning: .*; it is skipped$", done.stderr, re.MULTILINE)) == 2
    assert done.stderr.splitlines()[-1].startswith("error:")
    skipped = [str(camera / "test/clip02.mp4"), str(camera / "train/midway")]
    assert load_results(out).skipped == skipped

    resumed = sweep([camera, scenes[1]], out=out, skip_unreadable=True, **options)
    assert resumed.run["reused_cells"] == 8 and resumed.skipped == skipped
    assert all(getattr(load_results(out), name)["skipped_clips"].unique().to_list() == [2] for name in TABLES)
    pages = [out / "report.html", *out.glob("tables/*"), *out.glob("figures/*.svg")]
    assert all("2 unreadable clips were skipped" in page.read_text(encoding="utf-8") for page in pages)
    with pytest.raises(InputError, match="clip02"):
        sweep([camera, scenes[1]], **options)

    shutil.rmtree(camera / "train/midway")
    (camera / "test/clip02.mp4").unlink()
    lines = (scenes[0] / "labels.csv").read_text().splitlines(keepends=True)
    (camera / "labels.csv").write_text("".join(line for line in lines if "clip02" not in line))
    assert_frame_equal(resumed.results.drop("skipped_clips"), sweep([camera, scenes[1]], **options).results)

    shutil.copytree(scenes[0], camera, dirs_exist_ok=True)
    repaired = sweep([camera, scenes[1]], out=out, skip_unreadable=True, **options)
    assert repaired.run["reused_cells"] == 4 and not load_results(out).skipped
    assert_frame_equal(repaired.results, sweep(scenes[:2], **options).results)
    assert not any("Incomplete" in page.read_text(encoding="utf-8") for page in pages)


@pytest.mark.parametrize("fault", ["no image", "lost file"])
def test_labels_that_go_by_position_stay_with_their_clips(tmp_path, fault):
    frames = np.random.default_rng(0).integers(0, 255, (4, 5, 16, 16), np.uint8)
    names = ["Train/Train001", "Test/Test001", "Test/Test002", "Test/Test003"]
    for name, clip in zip(names, frames, strict=True):
        write_images(tmp_path / name, clip)
    script = "".join(f"TestVideoFile{{end+1}}.gt_frame = [{frame}:{frame}];\n" for frame in (1, 2, 3))
    (tmp_path / "Test/labels.m").write_text(script)
    files = sorted((tmp_path / "Test/Test002").iterdir())
    for file in files if fault == "no image" else ():
        file.write_text("not an image")
    if fault == "lost file":
        files[-1].unlink()
        files[-1].symlink_to(tmp_path / "gone")
    with collecting_skipped() as skipped:
        [domain] = open_domains(tmp_path)
        domain = domain.skipping(refuse_shared_footage([domain]))
    assert skipped == [str(tmp_path / "Test/Test002")]
    assert np.flatnonzero(domain.labels([5, 5])).tolist() == [0, 5 + 2]


def test_features_skips_unreadable_clips_and_says_so_beside_the_array(scenes, network, tmp_path, command):
    clips, out = shutil.copytree(scenes[0] / "train", tmp_path / "clips"), tmp_path / "rows.npy"
    (clips / "broken.mp4").write_text("not a video")
    write_clip_that_fails_midway(clips / "clip01b")
    command("features", clips, "--descriptor", network, "--out", out, status=1)
    np.testing.assert_array_equal(np.load(out), features(scenes[0] / "train", network))
    note = tmp_path / "rows.npy.skipped.txt"
    assert note.read_text().splitlines() == [str(clips / "broken.mp4"), str(clips / "clip01b")]
    with pytest.raises(InputError, match="broken"):
        features(clips, network)
    features(scenes[0] / "train", network, out=out)
    assert not note.exists()
