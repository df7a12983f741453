"""No output replaces one of its run's inputs, or a domain's clips or labels."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from typer.main import get_command

import fastcdfg
from fastcdfg import Detector, InputError, NaryTreeClassifier
from fastcdfg.cli import app
from fastcdfg.datasets.synthetic import CAMERAS, write_domain
from fastcdfg.support.files import check_output, write_text
from tests.samples import write_images

# Each job's inputs are tried as its output, {}. A job that names its files itself finds a link in that place.
COMMANDS = {
    "fit a.mp4 --source b.mp4 --exclude zone.json --out {}": "a.mp4 b.mp4 zone.json",
    "score a.model a.mp4 --out {}": "a.model a.mp4",
    "score a.model frames --out s.csv --events {}": "a.model frames/001.png",
    "score a.model a.mp4 --out s.csv --labels events.csv --report {}": "events.csv",
    "score a.model a.mp4 --out s.csv --video {}.mp4": "a.mp4",
    "score a.model a.mp4 --out s.csv --labels flags --report r.html --heat {}/a.npy": "flags/a.npy",
    "features a.mp4 --descriptor net.onnx --out {}": "a.mp4 net.onnx",
    "export backbone resnet18 --weights net.onnx --out {}.onnx": "net.onnx",
    "export detector net.model --out {}": "net.model net.onnx",
    "profile score a.model frames --out s.csv --trace {}": "a.model frames/001.png",
    "sweep --config grid.toml --out {}/results.csv": "grid.toml net.onnx",
    "sweep plaza --descriptor motion --scores mine=mine --out {}/report.html": "mine/plaza/plaza.csv",
    "tracks extract frames --objects events.csv --out {}": "frames/001.png events.csv",
    "tracks fit tracks.csv --zone zone.json --out {}": "tracks.csv zone.json",
    "tracks classify tracks.model tracks.csv --out {}": "tracks.model tracks.csv",
    "tracks review tracks.model tracks.csv --marks events.csv --out {}": "tracks.model events.csv",
    "tracks report tracks.model tracks.csv --background a.mp4 --out {}": "tracks.model a.mp4",
    "tracks report tracks.model a.mp4 --out r.html --video {}.mp4": "a.mp4",
    "tracks generate --scene zone.json --out {}": "zone.json",
    "tracks generate --scene zone.json --out t.csv --zone-out {}": "zone.json",
}


def write_trace(out):
    with fastcdfg.profile() as taken:
        Detector.load("a.model")
    taken.write_trace(out)


CALLS = {
    "Detector.save": (lambda: Detector(exclude="zone.json").fit("a.mp4").save, "a.mp4 zone.json"),
    "Detector.save, loaded": (lambda: Detector.load("net.model").save, "net.onnx"),
    "NaryTreeClassifier.save": (
        lambda: NaryTreeClassifier().fit("tracks.csv", "street.json").save,
        "tracks.csv street.json",
    ),
    "NaryTreeClassifier.report": (
        lambda: lambda out: NaryTreeClassifier.load("tracks.model").report("tracks.csv", out),
        "tracks.model tracks.csv",
    ),
    "Profile.write_trace": (lambda: write_trace, "a.model"),
}
DOMAIN_FILES = "other/labels.csv other/train/clip01.mp4"


def run(line):
    get_command(app).main(line.split(), standalone_mode=False)


@pytest.fixture(scope="module")
def folder(tmp_path_factory, scenes, network):
    folder = tmp_path_factory.mktemp("inputs")
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        for name, source in {"plaza": scenes[0], "other": scenes[1]}.items():
            shutil.copytree(source, name)
        for name, source in {"a.mp4": "plaza/train/clip01.mp4", "b.mp4": "plaza/train/clip02.mp4"}.items():
            shutil.copy(source, name)
        shutil.copy(network, "net.onnx")
        write_images(Path("frames"), np.zeros((2, 8, 8), np.uint8))
        write_text("zone.json", json.dumps([[[0, 0], [9, 0], [9, 9]]]))
        write_text("events.csv", "clip,first,last\na,1,2\n")
        write_text("mine/plaza/plaza.csv", "clip,frame,score\n")
        write_text("grid.toml", 'domains = ["plaza"]\ndescriptor = "net.onnx"\n')
        Path("flags").mkdir()
        np.save("flags/a.npy", np.arange(20) > 9)
        run("fit a.mp4 --out a.model")
        run("fit a.mp4 --descriptor net.onnx --out net.model")
        run("tracks generate --count 60 --out tracks.csv --zone-out street.json")
        run("tracks fit tracks.csv --out tracks.model")
    return folder


@pytest.mark.parametrize("job", [*COMMANDS, *CALLS])
def test_no_output_replaces_an_input_or_part_of_a_domain(job, folder, tmp_path, monkeypatch):
    monkeypatch.chdir(folder)
    write, inputs = (CALLS[job][0](), CALLS[job][1]) if job in CALLS else (None, COMMANDS[job])
    for number, file in enumerate(map(Path, f"{inputs} {DOMAIN_FILES}".split())):
        content, (start, _, ending) = file.read_bytes(), job.partition("{}")
        out = Path(f"{tmp_path / str(number)}{ending}") if ending else file
        if ending:
            out.parent.mkdir(exist_ok=True)
            out.symlink_to(file.absolute())
        with pytest.raises(InputError, match="would overwrite"):
            write(out) if write else run(f"{start}{out.parent if '/' in ending else out}")
        assert file.read_bytes() == content


def test_the_table_has_every_command_with_an_output():
    def with_outputs(group, words=""):
        for name, command in group.commands.items():
            if hasattr(command, "commands"):
                yield from with_outputs(command, f"{words}{name} ")
            elif {"out", "trace"} & {parameter.name for parameter in command.params}:
                yield f"{words}{name} "

    untried = [
        name for name in with_outputs(get_command(app)) if not any(job.startswith(name) for job in COMMANDS)
    ]
    assert untried == ["demo "]


def test_the_demo_keeps_a_domain_that_it_did_not_write_and_completes_its_own(scenes, tmp_path):
    domain = shutil.copytree(scenes[1], tmp_path / "scenes/plaza")
    with pytest.raises(InputError, match="would overwrite"):
        run(f"demo --out {tmp_path}")
    assert (domain / "labels.csv").read_bytes() == (scenes[1] / "labels.csv").read_bytes()
    (domain / "test/clip02.mp4").unlink()
    write_domain(CAMERAS[1], domain, frames=20, train_clips=3, test_clips=3)
    assert (domain / "test/clip02.mp4").read_bytes() == (scenes[1] / "test/clip02.mp4").read_bytes()


@pytest.mark.parametrize(
    ("kept", "replaceable"),
    [
        ("train/a.mp4 test/2026/03/01/22/a.mp4 labels.csv", "a.model a.mp4 a.npy heat/a.npy test/scores.csv"),
        ("Train/a/1.tif Test/a/1.tif Test/a_gt/1.bmp Test/labels.m", "scores.csv"),
        ("d/testing_videos/01.avi ground_truth_demo/testing_label_mask/1_label.mat", "d/a.mp4"),
        ("testing/frames/01_1/0.jpg testing/test_frame_mask/01_1.npy testing/test_pixel_mask/01_1.npy", ""),
        ("training/frames/a/0.jpg testing/frames/a/0.jpg labels/a.npy", "heat/a.npy"),
        ("train/a.mp4 test/a.mp4 a_gt/1.png", "heat/a.npy videos/a.mp4"),
        ("input/in1.jpg groundtruth/gt1.png temporalROI.txt", "a.mp4"),
        ("video.avi GT/1.png", "scores.csv"),
        ("", "gt/gt.txt annotated.mp4"),
        ("", "train/features.npy test/features.npy"),
        ("", "test/annotated.mp4 labels.csv.txt"),
    ],
)
def test_the_parts_of_every_layout_are_kept_and_earlier_outputs_are_not(tmp_path, kept, replaceable):
    for name in f"{kept} {replaceable}".split():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).touch()
    for name in kept.split():
        with pytest.raises(InputError, match="would overwrite"):
            write_text(tmp_path / name, "")
    for name in replaceable.split():
        write_text(tmp_path / name, "new")


def test_a_new_table_does_not_hide_a_domains_other_labels(tmp_path):
    write_text(tmp_path / "Test/labels.m", "")
    with pytest.raises(InputError, match="would overwrite"):
        check_output(tmp_path / "labels.csv")


@pytest.mark.parametrize("kind", [Detector, NaryTreeClassifier])
def test_a_loaded_model_may_be_saved_in_its_place(folder, tmp_path, kind):
    model = shutil.copy(folder / ("a.model" if kind is Detector else "tracks.model"), tmp_path / "m")
    before = model.stat().st_ino
    kind.load(model).save(model)
    assert model.stat().st_ino != before
