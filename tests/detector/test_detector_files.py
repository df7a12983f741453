import json
import shutil
from pathlib import Path

import numpy as np
import pytest

from bench.small_network import write_network
from fastcdfg import Detector, InputError
from fastcdfg.support.modelfile import load_model, save_model
from tests.detector.walkway import with_cyclist

STORED = Path(__file__).parent / "version1"
SETTINGS = [
    {},
    {"scorer": "svm"},
    {"transfer": "pca", "svm_kernel": "linear"},
    {"svm_kernel": "linear-scaled"},
    {"transfer": "tca", "components": 3},
    {"transfer": "tca", "tca_kernel": "linear"},
]


@pytest.mark.parametrize("settings", SETTINGS, ids=str)
def test_a_saved_model_scores_the_same_and_has_the_same_bytes(normal_clips, tmp_path, settings):
    for name in "ab":
        detector = Detector(**settings, device="cpu").fit(normal_clips[0], normal_clips[1])
        detector.save(tmp_path / name)
    loaded, clip = Detector.load(tmp_path / "a"), with_cyclist(20)
    assert list(loaded.score(clip).score) == list(detector.score(clip).score)
    assert loaded.threshold_ == detector.threshold_
    assert (tmp_path / "a").read_bytes() == (tmp_path / "b").read_bytes()


@pytest.mark.parametrize("name", ["peak", "svm"])
def test_models_of_version_1_still_open_and_score(name):
    expected = json.loads((STORED / "scores.json").read_text())[name]
    found = Detector.load(STORED / f"{name}.model").score(with_cyclist(24)).score
    np.testing.assert_allclose(found, expected, atol=0.02 * np.ptp(expected))


@pytest.mark.parametrize(("name", "cues"), [("peak", 4), ("svm", 3)])
def test_models_of_version_2_still_open_whole_and_score(name, cues):
    folder = STORED.with_name("version2")
    expected, detector = (
        json.loads((folder / "scores.json").read_text())[name],
        Detector.load(folder / f"{name}.model"),
    )
    found = detector.score(with_cyclist(24)).score
    np.testing.assert_allclose(found, expected["scores"], atol=0.02 * np.ptp(expected["scores"]))
    thresholds = [detector.with_false_alarm_rate(rate).threshold_ for rate in (None, 0.1)]
    assert thresholds == pytest.approx(expected["thresholds"]) and len(detector.model_.cues) == cues
    assert detector.model_.view.excluded.any() and detector.model_.fps == 10


def test_truncated_foreign_and_newer_files_are_refused(tmp_path):
    path, stored = tmp_path / "model", load_model(STORED / "peak.model", "detector", 1)
    path.write_bytes((STORED / "peak.model").read_bytes()[:-100])
    with pytest.raises(InputError, match="cut short"):
        Detector.load(path)
    for kind, version, message in ("tracks", 1, "'detector' model is needed"), ("detector", 3, "upgrade"):
        save_model(path, kind, version, stored.metadata, stored.arrays)
        with pytest.raises(InputError, match=message):
            Detector.load(path)


def test_every_part_of_a_model_is_checked(tmp_path):
    stored = load_model(STORED / "svm.model", "detector", 1)
    faults = [({name: None}, {}) for name in stored.metadata]
    faults += [(change, {}) for change in ({"width": 10**9}, {"height": 400}, {"settings": {"nu": 7}})]
    faults += [({}, {name: np.zeros(977, array.dtype)}) for name, array in stored.arrays.items()]
    for metadata, arrays in faults:
        save_model(tmp_path / "model", "detector", 1, stored.metadata | metadata, stored.arrays | arrays)
        with pytest.raises(InputError, match="inconsistent"):
            Detector.load(tmp_path / "model")


def test_a_model_finds_its_network_and_refuses_another(normal_clips, tmp_path):
    network, box, clip = write_network(tmp_path / "net.onnx"), tmp_path / "box", with_cyclist(6)
    detector = Detector(network, device="cpu").fit(normal_clips[0])
    detector.save(box / "model")
    expected = list(detector.score(clip).score)
    moved = network.rename(tmp_path / "moved.onnx")
    with pytest.raises(InputError, match="copy that file beside the model"):
        Detector.load(box / "model", device="cpu")
    assert list(Detector.load(box / "model", weights=moved, device="cpu").score(clip).score) == expected
    shutil.copy(moved, box / "net.onnx")
    assert list(Detector.load(box / "model", device="cpu").score(clip).score) == expected
    write_network(box / "net.onnx", seed=1)
    with pytest.raises(InputError, match="not the weights"):
        Detector.load(box / "model", device="cpu")
