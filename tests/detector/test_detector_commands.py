import base64
import json
import re

import av
import cv2
import numpy as np
import polars as pl
import pytest
from typer.testing import CliRunner

from fastcdfg import Detector, InputError, score_clips
from fastcdfg.cli import app
from fastcdfg.datasets.synthetic import CAMERAS, write_domain
from fastcdfg.video import ArrayClip
from tests.detector.walkway import film, with_cyclist
from tests.samples import write_images


def invoke(*arguments):
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)


def redness(picture):
    return picture[..., 2].astype(int) - picture[..., 0]


def test_fit_score_and_evaluate_a_domain(command, scenes, tmp_path):
    domain = write_domain(CAMERAS[0], tmp_path / "plaza", train_clips=3, test_clips=3)
    model, out = tmp_path / "camera.model", tmp_path / "scores.csv"
    command("fit", domain / "train", "--source", scenes[1] / "train", "--out", model)
    command("score", model, domain / "test", "--out", out)
    measures = json.loads(command("evaluate", out, domain / "labels.csv", "--json").stdout)
    assert measures["auc"] > 85 and measures["eer"] < 20 and measures["frames"] == 120
    table, expected = pl.read_csv(out), Detector.load(model).score(domain / "test" / "clip02.mp4")
    rows = zip(["clip02"] * 40, range(1, 41), expected.score, expected.alarm, strict=True)
    assert table.columns == ["clip", "frame", "score", "alarm"] and table[40:80].rows() == list(rows)
    assert f"{measures['auc']:.2f}%" in invoke("evaluate", out, domain).output


def test_fit_passes_its_settings_on_and_takes_each_once(scenes, tmp_path):
    line = ["fit", scenes[0] / "train", "--out", tmp_path / "model", "--device", "cpu", "--nu", 0.1]
    invoke(*line, "--transfer", "tca", "--components", 3, "--svm-gamma", 2, "--false-alarm-rate", 0.05)
    recipe = Detector.load(tmp_path / "model").model_.recipe
    assert (recipe.settings.nu, recipe.settings.components, recipe.settings.svm_gamma) == (0.1, 3, 2)
    assert recipe.false_alarm_rate == 0.05
    with pytest.raises(InputError, match="--nu once"):
        invoke(*line, "--nu", 0.2)


def test_every_output_shows_the_event(detector, tmp_path):
    name, clip = "=<b>gate & 1", with_cyclist()
    detector.save(tmp_path / "model")
    write_images(tmp_path / "clips" / name, clip)
    write_images(tmp_path / "clips" / "quiet", film(5, walkers=0))
    outputs = {"out": "s.csv", "events": "e.csv", "heat": "heat", "video": "v.mp4", "report": "r.html"}
    options = [part for option, file in outputs.items() for part in (f"--{option}", tmp_path / file)]
    invoke("score", tmp_path / "model", tmp_path / "clips", *options)
    expected = detector.score(clip, heat=True)
    (event,) = expected.events

    row = (f"'{name}", event.first, event.last, event.peak_frame, event.peak_score, *event.box)
    row += ("motion", None, None, None)
    assert pl.read_csv(tmp_path / "e.csv").rows() == [row]
    assert (np.load(tmp_path / "heat" / f"{name}.npy") == expected.heat.astype(np.float16)).all()

    with av.open(tmp_path / "v.mp4") as container:
        pictures = [frame.to_ndarray(format="bgr24") for frame in container.decode(video=0)]
    assert [redness(picture)[-2, -2] > 100 for picture in pictures] == [*expected.alarm, *[False] * 5]
    scale = pictures[0].shape[1] / 144
    assert redness(pictures[30])[round(49 * scale), round(56 * scale)] > 80 > redness(pictures[-1]).max()

    page = (tmp_path / "r.html").read_text()
    (jpeg,) = re.findall(r'jpeg;base64,([^"]+)', page)
    assert redness(cv2.imdecode(np.frombuffer(base64.b64decode(jpeg), np.uint8), cv2.IMREAD_COLOR)).max() > 80
    assert "<b>" not in page and "&lt;b&gt;gate &amp; 1" in page and page.count("<polyline") == 2


def test_no_command_overwrites_an_input(detector, tmp_path):
    model, clip = tmp_path / "model", tmp_path / "clip"
    detector.save(model)
    write_images(clip, film(10))
    before = {path: path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()}
    for line, message in [
        (["fit", clip, "--out", clip / "001.png"], "overwrite an input"),
        (["score", model, clip, "--out", model], "overwrite an input"),
        (["score", model, clip, "--out", tmp_path / "a", "--events", tmp_path / "a"], "two outputs"),
        (["score", model, clip, clip, "--out", tmp_path / "a"], "both named"),
        (["score", model, clip, "--out", tmp_path / "a", "--video", tmp_path / "v.gif"], "end in .mp4"),
    ]:
        with pytest.raises(InputError, match=message):
            invoke(*line)
    assert before == {path: path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()}


def test_a_failure_in_a_later_clip_leaves_no_output(detector, tmp_path):
    write_images(tmp_path / "broken", [*film(5), film(1)[0, :, :50]])
    out = tmp_path / "out"
    with pytest.raises(InputError, match="frame 6"):
        clips = [ArrayClip(film(5)), tmp_path / "broken"]
        score_clips(detector, clips, out=out / "s.csv", heat=out, video=out / "v.mp4", report=out / "r.html")
    assert not list(out.iterdir())


def test_workers_fit_and_score_as_one_process_does(sharing_every_job, tmp_path):
    domain = write_domain(CAMERAS[0], tmp_path / "plaza", train_clips=3, test_clips=3)

    def outputs(threads):
        out = tmp_path / str(threads)
        detector = Detector(threads=threads).fit(domain)
        detector.save(out / "model")
        score_clips(detector, domain, out=out / "scores.csv", events=out / "events.csv", heat=out)
        return {file.name: file.read_bytes() for file in out.iterdir()}

    alone = outputs(1)
    assert len(alone) == 6 and not sharing_every_job
    assert outputs(2) == alone and len(sharing_every_job) >= 2


def test_a_text_file_is_not_a_clip(detector, tmp_path):
    (tmp_path / "notes.txt").write_text("The camera looks north.\n" * 200)
    with pytest.raises(InputError, match="text, and not video"):
        detector.score(tmp_path / "notes.txt")


def test_a_damaged_frame_keeps_its_row_and_is_named_once(detector, tmp_path, caplog):
    write_images(tmp_path / "clip", film(9, 9))
    (tmp_path / "clip" / "005.png").write_bytes(b"not a picture")
    (scores,) = score_clips(detector, tmp_path / "clip", report=tmp_path / "r.html")
    assert len(scores) == 9 and not scores.alarm.any() and caplog.text.count("005.png") == 1
