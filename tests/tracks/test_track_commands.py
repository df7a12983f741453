import json
import subprocess
import sys

import cv2
import numpy as np
import polars as pl
import pytest
from typer.testing import CliRunner

from fastcdfg import InputError, NaryTreeClassifier
from fastcdfg.cli.tracks import app

FORMULA, MARKUP = "=1+1", "<script>x</script>"


def run(command, answers=None):
    result = CliRunner().invoke(app, command.split(), input=answers, catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.stdout


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch, fitted, line):
    """Holds `model`, and `odd.csv`: two surprising tracks with awkward names."""
    monkeypatch.chdir(tmp_path)
    fitted.save("model")
    pl.concat([line(FORMULA, (640, 250), (0, 250), 86), line(MARKUP, (9e3, 0), (9e3, 900), 86)]).write_csv(
        "odd.csv"
    )
    return tmp_path


def test_generate_fit_classify_watch_and_evaluate(folder):
    run("generate --out t.csv --zone-out z.json --count 60 --violators 12")
    assert "60 tracks (12 abnormal)" in run("fit t.csv --zone z.json --slice 12 --out m")
    run("classify m t.csv --out v.csv")
    verdicts = pl.read_csv("v.csv")
    assert verdicts.columns[:5] == ["id", "verdict", "p_abnormal", "unusualness", "first_alarm_frame"]
    assert verdicts.filter(verdict="abnormal").height == 12
    events = map(json.loads, run("watch m", (folder / "t.csv").read_text()).splitlines())
    assert {event["id"]: event["verdict"] for event in events} == dict(verdicts["id", "verdict"].rows())
    assert run("watch m t.csv") == run("watch m", (folder / "t.csv").read_text())
    figures = json.loads(run("evaluate t.csv --zone z.json --fps 10 --json"))
    assert (figures["tracks"], figures["warned"]) == (20, 1)
    assert figures["median_lead_seconds"] == figures["median_lead_frames"] / 10
    assert "100.0%" in run("evaluate t.csv --model m")
    with pytest.raises(InputError, match="its own zones and settings"):
        run("evaluate t.csv --model m --paper")


def test_review_by_questions_and_by_an_edited_file(folder):
    assert "Learned from 1 " in run("review model odd.csv --out asked", "what\na\n")
    assert NaryTreeClassifier.load("asked").classify("odd.csv")["verdict"].to_list() == [
        "abnormal",
        "unusual",
    ]
    run("classify model odd.csv --out v.csv")
    text = (folder / "v.csv").read_text()
    (folder / "v.csv").write_text(text.replace(f"\n'{FORMULA},unusual", f"\n'{FORMULA},Normal"))
    run("review model odd.csv --marks v.csv --out edited")
    assert NaryTreeClassifier.load("edited").classify("odd.csv")["verdict"].to_list() == ["unusual", "normal"]


def test_the_report_is_one_page_and_names_stay_text(folder):
    cv2.imwrite("scene.png", np.full((480, 640, 3), 128, np.uint8))
    run("report model odd.csv --background scene.png --frame-size 1280x960 --out page.html")
    page = (folder / "page.html").read_text()
    assert page.count('src="data:image/png') == page.count("src=") == 5
    assert "&lt;script&gt;" in page
    assert MARKUP not in page
    with pytest.raises(InputError, match="not an image"):
        run("report model odd.csv --background model --out page.html")


@pytest.mark.parametrize(
    "command",
    [
        "fit odd.csv --out odd.csv",
        "classify model odd.csv --out model",
        "review model odd.csv --out model",
        "report model odd.csv --out odd.csv",
        "generate --scene odd.csv --out odd.csv",
    ],
)
def test_no_command_overwrites_its_input(command):
    with pytest.raises(InputError, match="overwrite"):
        run(command)


def test_watch_reads_ultralytics_labels_in_frame_order(tmp_path):
    (tmp_path / "labels").mkdir()
    for frame in range(1, 13):
        (tmp_path / "labels" / f"yard_{frame}.TXT").write_text(f"0 {0.15 + frame / 640} 0.2 0.05 0.1 4\n")
    (line,) = map(json.loads, run("watch model labels --frame-size 640x480").splitlines())
    assert (line["id"], line["frame"], line["in_zone"]) == (4, 1, True)


def test_watch_answers_before_its_input_ends():
    command = [sys.executable, "-m", "fastcdfg", "tracks", "watch", "model"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as process:
        process.stdin.write("frame,id,x,y\n3,7,100,100\n4,7,101,100\n")
        process.stdin.flush()
        event = json.loads(process.stdout.readline())
    assert (event["id"], event["frame"], event["verdict"], process.returncode) == (7, 3, "abnormal", 0)
