"""Seeded fuzzing: a mangled file gives a result or a one-line InputError, and never anything else."""

import json
import os
import shutil
import struct
from pathlib import Path

import numpy as np
import pytest
import scipy.io

import fastcdfg
from fastcdfg import Detector, InputError, NaryTreeClassifier
from fastcdfg.datasets.domains import open_domains, training_clips
from fastcdfg.datasets.labels import read_labels
from fastcdfg.datasets.single_video import training_length
from fastcdfg.datasets.synthetic import CAMERAS, scene_frames, write_video
from fastcdfg.descriptors.own import FeatureFolder
from fastcdfg.detector.score_table import read_events, read_scores
from fastcdfg.geometry import read_zones
from fastcdfg.live.site.config import read_config
from fastcdfg.support.files import write_text
from fastcdfg.support.modelfile import load_model, save_model
from fastcdfg.sweeps.grid import make_grid
from fastcdfg.tracks.objects.listed import read_detections
from fastcdfg.tracks.reading import read_tracks
from fastcdfg.video import find_clips
from tests.samples import noise_frames, write_images
from tests.video.test_frames import write_steps

ROUNDS = int(os.environ.get("FASTCDFG_FUZZ_ROUNDS", 60))
PIECES = [
    b"",
    b"-",
    b"0",
    b"1e999",
    b"9" * 25,
    b"nan",
    b"null",
    b'"',
    b",",
    b";",
    b"\n",
    b"[",
    b"]",
    b"{}",
    b"\xff",
    b"\0",
]
CVAT = """<annotations><track id="0" label="a"><box frame="0" outside="0" xtl="1" ytl="2" xbr="3" ybr="4"/>
<polygon frame="1" outside="0" points="1,2;3,4;5,1"/></track></annotations>"""
TEXTS = {
    "site.toml": (
        'data = "d"\nkeep_gb = 2\n[cameras.a]\nstream = "rtsp://a/b"\n[[webhooks]]\nurl = "http://a:1/"\n'
        '[mqtt]\nurl = "mqtt://a:1"\n[web]\nlisten = "127.0.0.1:1"\n',
        read_config,
    ),
    "labels.csv": ("clip,first,last\na,1,2\nb,2,3\n", lambda path: read_labels(path, {"a": 4, "b": 4})),
    "events.csv": ("clip,first,last,end_seconds\na,1,2,0.1\n", lambda path: read_events(path, {"a": 4})),
    "scores.csv": ("clip,frame,score,alarm\na,1,0.5,0\na,2,1.5,1\nb,1,-2,0\n", read_scores),
    "labels.m": (
        "F{1}.gt_frame = [1:2, 4];\nF{2}.gt_frame = 3;\n",
        lambda path: read_labels(path, {"a": 4, "b": 4}),
    ),
    "temporalROI.txt": ("3 8\n", lambda path: training_length(path.parent / "groundtruth", 9, None, "")),
    "results.csv": ("source,target,transfer,auc\na,a,none,70\na,b,none,60\n", fastcdfg.generalization),
    "grid.toml": (
        'domains = ["a"]\nnu = [0.1, 0.2]\nfps = 10\n[train_frames]\na = 3\n',
        lambda path: make_grid({}, path),
    ),
    "tracks.csv": ("frame,id,x,y,w,h,type\n1,1,2.5,3,4,5,car\n2,1,3,4,4,5,car\n", read_tracks),
    "timed.csv": (
        "camera,time,id,x,y\na,2026-03-01 22:00:00.0,1,2,3\na,2026-03-01 22:00:00.1,1,3,4\n",
        read_tracks,
    ),
    "yard_1.txt": ("0 0.2 0.6 0.05 0.2 0.9 1\n2 0.8 0.3 0.1 0.1 2\n", lambda path: read_tracks(path.parent)),
    "mot.txt": ("1,1,2,3,4,5,1,-1,-1,-1\n2,1,3,3,4,5,1,-1,-1,-1\n", read_tracks),
    "det.txt": ("1,-1,2,3,4,5,0.5,-1,-1,-1\n2,-1,3,3,4,5,7,-1,-1,-1\n", read_detections),
    "cvat.xml": (CVAT, read_tracks),
    "zone.json": ('{"polygons": [[[0, 0], [4, 0], [4, 4.5]]]}', read_zones),
    "detections.csv": ("frame,x1,y1,x2,y2,conf,class\n1,2,3,4,5,0.5,car\n", read_detections),
    "geo.json": ('{"type": "Polygon", "coordinates": [[[0, 0], [4, 0], [4, 4], [0, 0]]]}', read_zones),
    "labelme.json": ('{"shapes": [{"shape_type": "circle", "points": [[1, 1], [3, 3]]}]}', read_zones),
}


def survives(read, path):
    try:
        read(path)
    except InputError as error:
        assert "\n" not in str(error)
        return False
    except (FileNotFoundError, IsADirectoryError, NotADirectoryError) as error:
        assert path in Path(error.filename).parents  # A part of a folder is gone, and the error names it.
        return False
    return True


def mangle(content, random):
    mangled = bytearray(content)
    for start in random.integers(len(content), size=random.integers(1, 3)):
        mangled[start : start + random.integers(4)] = PIECES[random.integers(len(PIECES))]
    return mangled if random.random() < 0.9 else mangled[: len(mangled) // 2]


def fuzz(path, read):
    content, random, refused = path.read_bytes(), np.random.default_rng(0), 0
    assert survives(read, path)
    for _ in range(ROUNDS):
        path.write_bytes(mangle(content, random))
        refused += not survives(read, path)
    return refused


@pytest.mark.parametrize("name", TEXTS)
def test_text_formats(tmp_path, name):
    (tmp_path / name).write_text(TEXTS[name][0])
    assert fuzz(tmp_path / name, TEXTS[name][1])


def test_label_arrays(tmp_path):
    np.save(tmp_path / "a.npy", np.array([0, 1, 1, 0]))
    masks = np.empty((1, 4), object)
    masks[0] = [np.full((2, 2), flag, np.uint8) for flag in (0, 1, 1, 0)]
    scipy.io.savemat(tmp_path / "a.mat", {"volLabel": masks}, do_compression=True)
    assert all(fuzz(tmp_path / name, lambda path: read_labels(path, {"a": 4})) for name in ("a.npy", "a.mat"))


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("suffix", ["png", "tif", "bmp", "jpg"])
def test_images(tmp_path, suffix):
    write_images(tmp_path, noise_frames(1, shape=(4, 4)), "{}." + suffix)
    assert fuzz(tmp_path / f"1.{suffix}", lambda path: list(find_clips(path.parent)[0].grey_frames()))


@pytest.mark.parametrize("suffix", ["mp4", "mkv", "ts", "avi", "h264"])
def test_videos(tmp_path, suffix):
    def read(path):
        seconds = [
            frame.seconds for frame in find_clips(path, fps=10)[0].frames() if frame.pixels.grey().size
        ]
        assert (np.diff(seconds) > 0).all()

    fuzz(write_steps(tmp_path / f"a.{suffix}", "libx264", count=8, g="4"), read)


def test_a_feature_file(scenes, tmp_path):
    [domain] = open_domains(scenes[0])
    for part, clips in ("train", domain.train), ("test", domain.test):
        (tmp_path / domain.name / part).mkdir(parents=True)
        for clip in clips:
            np.save(
                file := tmp_path / domain.name / part / f"{clip.name}.npy", np.ones((clip.length, 1), "f2")
            )
    assert fuzz(file, lambda _: list(FeatureFolder(tmp_path, [domain]).describe(domain.test)))


def test_a_finished_methods_scores(scenes, tmp_path):
    [domain] = open_domains(scenes[0])
    rows = [f"{clip.name},{frame + 1},{frame}" for clip in domain.test for frame in range(clip.length)]
    write_text(file := tmp_path / domain.name / f"{domain.name}.csv", "\n".join(["clip,frame,score", *rows]))

    def read(path):
        assert domain.test_scores(read_scores(path), path).shape == (len(rows),)

    assert fuzz(file, read)


LAYOUTS = {
    "Avenue": "training_videos/01.avi testing_videos/01.avi ground_truth_demo/testing_label_mask/1_label.mat",
    "ShanghaiTech": "training/videos/01_001.avi testing/frames/01_0014/ testing/test_frame_mask/01_0014.npy "
    "testing/test_pixel_mask/01_0014.npy",
    "extracted frames": "training/frames/a/ testing/frames/b/ labels/b.npy",
    "CDnet": "input/ groundtruth/ temporalROI.txt",
    "UCSD": "Train/Train001/ Test/Test001/ Test/Test001_gt/",
    "recorder": "train/2026-03-01/22/00.avi test/2026-03-02/23/00.avi labels.csv",
}


def write_layout(folder, names):
    masks = np.array([np.full((24, 32), 255 * flag, np.uint8) for flag in (0, 0, 0, 1)])
    for seed, name in enumerate(names.split()):
        (path := folder / name).parent.mkdir(parents=True, exist_ok=True)
        if name.endswith("/"):
            is_mask = name.endswith(("_gt/", "groundtruth/"))
            write_images(path, masks if is_mask else noise_frames(4, seed))
        elif path.suffix == ".avi":
            write_video(path, noise_frames(4, seed))
        elif path.suffix == ".npy":
            np.save(path, masks if "pixel" in name else masks.any(axis=(1, 2)))
        elif path.suffix == ".mat":
            cells = np.empty((1, 4), object)
            cells[0] = list(masks)
            scipy.io.savemat(path, {"volLabel": cells}, do_compression=True)
        else:
            path.write_text("3 4" if path.suffix == ".txt" else "clip,first,last\n2026-03-02/23/00,4,4")


def mangle_entry(path, random):
    """Do to a file or a folder what a broken download or a careless copy does."""
    change = random.choice(["content", "remove", "empty", "swap kind", "dangle", "upper", "copy", "nest"])
    was_folder, aside = path.is_dir(), path.with_name(".aside")
    if change == "content" and not was_folder:
        path.write_bytes(mangle(path.read_bytes(), random))
    elif change in ("copy", "upper"):
        name = path.name.swapcase() if change == "upper" else f"{path.stem} (1){path.suffix}"
        if not path.with_name(name).exists():
            (shutil.copytree if was_folder else shutil.copy)(path, path.with_name(name))
    else:
        path.rename(aside)
        if change == "nest":
            path.mkdir()
            aside.rename(path / path.name)
        elif change == "dangle":
            path.symlink_to("nowhere")
        elif change != "remove":
            path.mkdir() if was_folder == (change == "empty") else path.touch()


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("layout", LAYOUTS)
def test_layouts(tmp_path, layout):
    write_layout(whole := tmp_path / "whole", LAYOUTS[layout])
    [domain] = open_domains(whole)
    name, scores = domain.test[0].name, tmp_path / "scores.csv"
    write_text(scores, "clip,frame,score\n" + "".join(f"{name},{frame},{frame}\n" for frame in range(1, 5)))

    def evaluate(folder):
        assert fastcdfg.evaluate(scores, folder)["auc"] == 100 or is_changed

    entries, random, refused, is_changed = sorted(whole.rglob("*")), np.random.default_rng(0), 0, False
    evaluate(whole)
    for number in range(ROUNDS // 2):
        folder = shutil.copytree(whole, tmp_path / str(number) / "domain")
        entry = entries[random.integers(len(entries))].relative_to(whole)
        mangle_entry(folder / entry, random)
        # Labels that are still valid may say something else, but no other change may move the result.
        is_changed = entry.suffix in (".npy", ".csv", ".txt")
        refused += sum(not survives(read, folder) for read in (open_domains, training_clips, evaluate))
    assert refused


def test_a_stored_sweep(tmp_path):
    folder = shutil.copytree(Path(__file__).parent / "sweeps/stored/sweep-1", tmp_path / "sweep")
    assert fuzz(folder / "run.json", lambda path: fastcdfg.load_results(path.parent))


def odd_values(value, random):
    if isinstance(value, np.ndarray):
        filled = [
            np.full_like(value, number) for number in ((0, 1) if value.dtype.kind in "bu" else (0, -1, 10**9))
        ]
        return [*filled, value.ravel()[:-1], value[None], value.astype(np.int8)][
            random.integers(len(filled) + 3)
        ]
    return json.loads(random.choice(["null", "-1", "0", "0.0", "1e300", "1000000000000", '"x"', "[]", "{}"]))


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("kind", ["detector", "tracks"])
def test_models_whose_checksum_still_matches(tmp_path, kind):
    if kind == "detector":
        frames = scene_frames(CAMERAS[0], 24)
        Detector(transfer="tca", components=3).fit(frames).save(tmp_path / "m")
    else:
        tracks, zones = fastcdfg.generate_tracks(count=60, violators=6)
        NaryTreeClassifier(slice_frames=20).fit(tracks, zones=zones).save(tmp_path / "m")

    def use(path):
        Detector.load(path).score(frames[:3]) if kind == "detector" else NaryTreeClassifier.load(
            path
        ).explain(tracks)

    stored, random, refused = load_model(tmp_path / "m", kind, 99), np.random.default_rng(0), 0
    for _ in range(ROUNDS):
        parts = dict(stored.metadata), dict(stored.arrays)
        part = parts[random.integers(2)]
        name = random.choice(sorted(part))
        part[name] = odd_values(part[name], random)
        save_model(tmp_path / "m", kind, stored.version, *parts)
        refused += not survives(use, tmp_path / "m")
    assert refused


def test_a_tiff_whose_offset_is_a_fraction(tmp_path):
    write_images(tmp_path, noise_frames(2, shape=(4, 4)), "{}.tif")
    as_integer, as_fraction = (struct.pack("<HH", 273, kind) for kind in (4, 5))
    (tmp_path / "2.tif").write_bytes((tmp_path / "2.tif").read_bytes().replace(as_integer, as_fraction))
    [clip] = find_clips(tmp_path)
    assert len(list(clip.grey_frames())) == 2 and "2.tif" in clip.warnings[0]
