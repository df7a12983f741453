"""VGG's engines against one another and against torchvision, with seeded random weights."""

import os

import cv2
import numpy as np
import pytest
from safetensors.numpy import save_file

from bench.random_weights import random_vgg
from fastcdfg import Detector, InputError, export_backbone, features
from fastcdfg.descriptors.convert import dead_leaves
from fastcdfg.descriptors.weights import fetched_weights, hub_client
from fastcdfg.support.devices import choose_device
from tests.samples import noise_frames, relative_error, write_images

FRAMES = np.stack([dead_leaves(120, 180, np.random.default_rng(seed)) for seed in (10, 11, 12)])


@pytest.fixture(scope="module")
def weights(tmp_path_factory):
    path = tmp_path_factory.mktemp("weights") / "vgg19.safetensors"
    save_file(random_vgg("vgg19"), path)
    return path


@pytest.fixture(scope="module")
def exact(weights):
    return features(FRAMES, weights=weights, precision="fp32", device="cpu")


@pytest.fixture(scope="module")
def torch():
    pytest.importorskip("torchvision", reason="the export extra is not installed")
    import torch

    return torch


def preprocessed(torch, side=224):
    grey = np.stack([cv2.resize(frame, (side, side), interpolation=cv2.INTER_LINEAR) for frame in FRAMES])
    mean, deviation = np.array([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]])[..., None, None]
    return torch.from_numpy((grey[:, None] / 255 - mean) / deviation).float()


def test_the_graph_is_torchvisions_vgg19_to_fc7(torch, weights, exact):
    from safetensors.torch import load_file
    from torchvision.models import vgg19

    with torch.device("meta"):
        model = vgg19().eval()
    model.classifier = model.classifier[:5]
    model.load_state_dict(load_file(weights), assign=True)
    with torch.no_grad():
        assert relative_error(exact, model(preprocessed(torch)).numpy()) < 1e-5


def test_the_default_on_a_cpu_is_close_to_fp32_at_any_thread_count(weights, exact, tmp_path, monkeypatch):
    found = features(FRAMES, weights=weights, device="cpu")
    assert 0 < relative_error(found, exact) < 5e-3
    assert relative_error(found - found.mean(axis=0), exact - exact.mean(axis=0)) < 0.02
    monkeypatch.setenv("FASTCDFG_CACHE", str(tmp_path))
    assert np.array_equal(features([FRAMES[:1], FRAMES[1:]], weights=weights, device="cpu", threads=1), found)


@pytest.mark.gpu
@pytest.mark.parametrize(("precision", "error"), [("fp32", 1e-4), ("auto", 1e-2)])
def test_cuda_agrees_with_the_cpu(weights, exact, precision, error, empty_cache):
    if choose_device("auto", needs_onnx=True) != "cuda":
        pytest.skip("CuPy and ONNX Runtime's CUDA provider do not both work here")
    assert (
        relative_error(features(FRAMES, weights=weights, device="cuda", precision=precision), exact) < error
    )


def test_the_hubs_vgg16_on_real_frames(data):
    """These weights have timm's keys."""
    clip = data / "formats/ucsd-ped1/Test017"
    fast, exact = (features(clip, "vgg16", precision=name, device="cpu") for name in ("auto", "fp32"))
    assert exact.shape == (15, 4096) and relative_error(fast, exact) < 2e-3


def test_other_weights_are_refused(weights, tmp_path):
    (tmp_path / "model.pth").write_bytes(b"PK\x03\x04" * 9)
    for path, cause in (
        (weights, "not vgg16 weights"),
        (tmp_path / "model.pth", "safetensors"),
        (tmp_path / "no", "no such"),
    ):
        with pytest.raises(InputError, match=cause):
            features(FRAMES, "vgg16", weights=path)


def test_fetched_weights_are_found_where_the_hubs_client_finds_them(tmp_path, monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path))
    folder = tmp_path / "models--timm--vgg16.tv_in1k"
    for name, text in (
        ("snapshots/old/model.safetensors", ""),
        ("refs/main", "new"),
        ("snapshots/new/model.safetensors", ""),
    ):
        assert fetched_weights("vgg16") is None
        (folder / name).parent.mkdir(parents=True)
        (folder / name).write_text(text)
    expected = hub_client().try_to_load_from_cache("timm/vgg16.tv_in1k", "model.safetensors", tmp_path)
    assert str(fetched_weights("vgg16")) == expected == str(folder / name)


def test_a_hub_that_cannot_be_reached_names_the_ways_out(command, tmp_path):
    offline = os.environ | {"HF_HUB_OFFLINE": "1", "HF_HUB_CACHE": str(tmp_path / "hub")}
    done = command(
        "features", write_images(tmp_path / "a", FRAMES), "--out", tmp_path / "f.npy", env=offline, status=1
    )
    last = done.stderr.splitlines()[-1]
    assert all(part in last for part in ("timm/vgg19.tv_in1k", "--weights", "vgg16", "export backbone"))
    assert not (tmp_path / "f.npy").exists()


def test_an_exported_checkpoint_works_as_a_descriptor(torch, command, tmp_path):
    from torchvision.models import resnet18

    torch.manual_seed(0)
    model = resnet18(num_classes=7).eval()
    torch.save(
        {"epoch": 3, "state_dict": {f"module.{k}": v for k, v in model.state_dict().items()}},
        tmp_path / "c.pth",
    )
    command(
        "export",
        "backbone",
        "resnet18",
        "--weights",
        tmp_path / "c.pth",
        "--size",
        96,
        "--out",
        tmp_path / "r.onnx",
    )
    model.fc = torch.nn.Identity()
    with torch.no_grad():
        assert (
            relative_error(features(FRAMES, tmp_path / "r.onnx"), model(preprocessed(torch, 96)).numpy())
            < 1e-4
        )
    with pytest.raises(InputError, match="do not fit"):
        export_backbone("resnet34", tmp_path / "x.onnx", weights=tmp_path / "c.pth")


class Touches:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return open, (str(self.path), "w")


def test_a_checkpoint_never_runs_code(torch, tmp_path):
    torch.save({"weight": Touches(tmp_path / "ran")}, tmp_path / "c.pth")
    with pytest.raises(InputError, match="without running code"):
        export_backbone("resnet18", tmp_path / "x.onnx", weights=tmp_path / "c.pth")
    assert not (tmp_path / "ran").exists()


def test_colour_in_int16_is_close_to_fp32(weights):
    frames = np.stack([np.stack(FRAMES, axis=2)])
    fast, exact = (
        features(frames, weights=weights, precision=name, device="cpu", colour=True)
        for name in ("auto", "fp32")
    )
    assert 0 < relative_error(fast, exact) < 5e-3


@pytest.mark.parametrize("head", ["none", "linear", "softmax", "kept"])
def test_only_a_classifier_is_cut_off(torch, head):
    from fastcdfg.descriptors.backbone_export import _remove_head

    nn = torch.nn
    body = [nn.Conv2d(3, 4, 3), nn.ReLU(), nn.AdaptiveAvgPool2d(1), nn.Flatten()]
    heads = {"none": [], "linear": [nn.Linear(4, 2)], "softmax": [nn.Linear(4, 2), nn.Softmax(1)]}
    heads["kept"] = [nn.Linear(4, 6), nn.Tanh()]
    model, images = nn.Sequential(*body, *heads[head]), preprocessed(torch, 8)
    expected = (model if head == "kept" else nn.Sequential(*body))(images)
    _remove_head(model, images)
    assert torch.equal(model(images), expected)


def test_a_timm_model_by_name_in_colour_and_in_a_detector(torch, tmp_path, empty_cache):
    """A tiny vision transformer, which like DINOv2 has no classifier once it is a descriptor."""
    timm = pytest.importorskip("timm")
    from safetensors.torch import save_file as save_state

    torch.manual_seed(0)
    model = timm.create_model("test_vit").eval()
    save_state(model.state_dict(), weights := tmp_path / "vit.safetensors")
    model.reset_classifier(0)
    preset, frames = model.pretrained_cfg, noise_frames(12, shape=(160, 160, 3))
    images = (frames / 255 - preset["mean"]) / preset["std"]
    with torch.no_grad():
        expected = model(torch.from_numpy(images).permute(0, 3, 1, 2).float()).numpy()
    assert relative_error(features(frames, "timm:test_vit", weights=weights, colour=True), expected) < 1e-4
    detector = Detector("timm:test_vit", weights=weights).fit(frames)
    detector.save(tmp_path / "m")
    assert np.array_equal(Detector.load(tmp_path / "m").score(frames).score, detector.score(frames).score)
    with pytest.raises(InputError, match="no model named"):
        features(frames, "timm:no_such_model")
