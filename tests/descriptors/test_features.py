"""Network descriptors and the cache."""

import hashlib
import json
import os
import shutil
import threading
from functools import partial

import numpy as np
import pytest
from filelock import FileLock

from bench.small_network import write_network
from fastcdfg import InputError, features, sweep
from fastcdfg.descriptors import open_descriptor
from fastcdfg.descriptors.convert import dead_leaves, write_fp16
from fastcdfg.descriptors.network import NetworkDescriptor
from fastcdfg.descriptors.store import _is_finite, describe_clips
from fastcdfg.support import cache
from fastcdfg.support.cache import cache_entries, prune_cache
from fastcdfg.support.devices import cupy_obstacle
from fastcdfg.video import find_clips
from tests.samples import noise_frames, relative_error, write_images

pytestmark = pytest.mark.usefixtures("empty_cache")


@pytest.fixture
def described(monkeypatch):
    """The names of the clips that were really run through a network."""
    names, describe = [], NetworkDescriptor.describe

    def spy(self, clips):
        names.extend(clip.name for clip in clips)
        return describe(self, clips)

    monkeypatch.setattr(NetworkDescriptor, "describe", spy)
    return names


def test_batches_that_span_clips_keep_rows_in_order(network, tmp_path):
    frames = noise_frames(45)
    whole = features(frames, network)
    parts = features([frames[:1], frames[1:20], frames[20:]], network, out=tmp_path / "f.npy")
    assert whole.shape == (45, 128) and len(np.unique(whole, axis=0)) == 45
    np.testing.assert_allclose(parts, whole, rtol=1e-6)
    assert np.array_equal(np.load(tmp_path / "f.npy"), parts)


def test_a_fixed_batch_size_is_padded(network, tmp_path):
    frames = noise_frames(6)
    np.testing.assert_allclose(
        features(frames, write_network(tmp_path / "b.onnx", batch=4)), features(frames, network), rtol=1e-6
    )


def test_the_cache_goes_by_content_and_settings(network, tmp_path, described):
    clip = write_images(tmp_path / "a", noise_frames(5))
    first = features(clip, network)
    assert np.array_equal(
        features(shutil.copytree(clip, tmp_path / "moved"), shutil.copy(network, tmp_path)), first
    )
    assert described == ["a"]
    times = (clip / "001.png").stat()
    write_images(clip, noise_frames(1, seed=1))
    os.utime(clip / "001.png", ns=(times.st_atime_ns, times.st_mtime_ns))
    assert not np.array_equal(features(clip, network)[0], first[0])
    features(clip, write_network(tmp_path / network.name, seed=1))
    features(clip, network, precision="int8")
    assert described == ["a"] * 4


def test_weights_beside_the_graph_are_part_of_the_key(tmp_path):
    found = []
    for seed in (0, 1):
        (tmp_path / "w.data").unlink(missing_ok=True)
        path = write_network(tmp_path / "n.onnx", seed, save_as_external_data=True, location="w.data")
        found.append(features(noise_frames(2), path))
    assert not np.allclose(*found)


def test_a_broken_entry_is_computed_again(network, empty_cache):
    first = features(noise_frames(5), network)
    [entry] = empty_cache.glob("features/*.npy")
    for content in (entry.read_bytes()[:-9], b"", b"\x80\x04K\x01."):
        entry.write_bytes(content)
        assert np.array_equal(features(noise_frames(5), network), first)


def test_a_damaged_frame_is_reported_from_the_cache_too(network, tmp_path, caplog):
    (write_images(tmp_path / "a", noise_frames(3)) / "002.png").write_bytes(b"")
    for _ in range(2):
        caplog.clear()
        assert len(features(tmp_path / "a", network)) == 3 and "002.png" in caplog.text


def test_nan_features_name_the_clip_and_leave_nothing(tmp_path, empty_cache):
    with pytest.raises(InputError, match=r"clip, frame 1: .* NaN"):
        features(
            write_images(tmp_path / "clip", noise_frames(3)), write_network(tmp_path / "n.onnx", scale=np.inf)
        )
    assert not list(empty_cache.glob("features/*"))


def test_int8_and_fp16_stay_near_fp32(network, tmp_path):
    frames = np.stack([dead_leaves(48, 64, np.random.default_rng(seed)) for seed in range(50, 54)])
    exact = features(frames, network)
    write_fp16(network, tmp_path / "half.onnx")
    assert 0 < relative_error(features(frames, network, precision="int8", device="cpu"), exact) < 0.03
    assert 0 < relative_error(features(frames, tmp_path / "half.onnx"), exact) < 2e-3


def test_bad_descriptors_and_options(network, tmp_path):
    (tmp_path / "text.onnx").write_text("not a network")
    cases = [
        ({"descriptor": "vgg"}, "descriptor must be"),
        ({"descriptor": tmp_path / "no.onnx"}, "no such ONNX file"),
        ({"descriptor": tmp_path / "text.onnx"}, "not an ONNX file"),
        ({"descriptor": write_network(tmp_path / "two.onnx", channels=2)}, "one float32 input"),
        ({"precision": "fp16", "device": "cpu"}, "needs --device cuda"),
        ({"precision": "int16"}, "vgg16 only"),
        ({"threads": 0}, "threads"),
        ({"out": network}, "overwrite an input"),
    ]
    for options, cause in cases:
        with pytest.raises(InputError, match=cause):
            features(noise_frames(1), **{"descriptor": network} | options)


@pytest.mark.skipif(cupy_obstacle() is None, reason="this machine has a GPU")
def test_cuda_without_a_gpu_is_an_error_and_auto_says_cpu(network, caplog):
    with pytest.raises(InputError, match="cuda does not work here"):
        features(noise_frames(1), network, device="cuda")
    with caplog.at_level("INFO", "fastcdfg"):
        features(noise_frames(1), network)
    assert "device: cpu" in caplog.text


def test_pruning_takes_the_least_recently_used_and_only_its_own(network, empty_cache, command):
    clips = [noise_frames(4, seed) for seed in range(3)]
    features(clips, network)
    (empty_cache / "features/mine.npy").write_text("a user's file")
    for entry in cache_entries():
        os.utime(entry.path, (0, 0))
    features(clips[1], network)
    assert "small.onnx (fp32)" in command("cache", "list").stdout
    assert len(prune_cache(keep_bytes=2 * cache_entries()[0].size)) == 1
    assert len(prune_cache(older_than_days=30)) == 1
    assert [entry.clip for entry in cache_entries()] == ["array2"]
    command("cache", "prune", status=1)
    command("cache", "prune", "--all")
    assert [path.name for path in empty_cache.glob("features/*")] == ["mine.npy"]


def test_a_remembered_digest_is_dropped_when_the_file_changes(tmp_path, empty_cache, monkeypatch):
    monkeypatch.setattr(cache, "LARGE_FILE", 1)
    (path := tmp_path / "weights").write_bytes(b"old")
    cache.file_digest(path)
    assert not empty_cache.exists()
    monkeypatch.setattr(cache, "SETTLED_SECONDS", -1)
    assert cache.file_digest(path) == cache.file_digest(path) == hashlib.sha256(b"old").hexdigest()
    before = path.stat()
    while path.stat().st_ctime_ns == before.st_ctime_ns:
        path.write_bytes(b"new")
        os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert cache.file_digest(path) == hashlib.sha256(b"new").hexdigest()
    assert len(list(empty_cache.glob("digests/*"))) == 2


@pytest.mark.parametrize("dtype", [np.float16, np.float32])
@pytest.mark.parametrize("value", [np.nan, -np.nan, np.inf, -np.inf, 65504, -65504, -0.0])
def test_the_quick_check_of_cached_rows_agrees_with_numpy(dtype, value):
    rows = np.array([[1, -2], [value, 0]], dtype)
    assert _is_finite(rows) == np.isfinite(rows).all()


@pytest.mark.parametrize("damage", ["value", "header", "note", "no checksum"])
def test_any_damage_to_an_entry_is_found_and_reaches_no_cell(scenes, network, empty_cache, damage, caplog):
    first = sweep(scenes[0], descriptor=network, transfer="none").scores[0]
    for entry in empty_cache.glob("features/*.npy"):
        content, note = bytearray(entry.read_bytes()), json.loads(entry.with_suffix(".json").read_text())
        if damage == "header":
            content = content.replace(b"False", b"True ", 1)
        elif damage == "note":
            note["warnings"] = ["made up"]
        else:
            content[1024:5120] = bytes(4096)
        if damage == "no checksum":
            del note["checksum"]
        entry.write_bytes(content)
        entry.with_suffix(".json").write_text(json.dumps(note))
    assert np.array_equal(sweep(scenes[0], descriptor=network, transfer="none").scores[0], first)
    assert ("is damaged" in caplog.text) == (damage != "no checksum") and "made up" not in caplog.text


def test_a_damaged_network_is_built_again_and_pruning_leaves_nothing(tmp_path, empty_cache, monkeypatch):
    monkeypatch.setattr(cache, "LARGE_FILE", 1)
    monkeypatch.setattr(cache, "SETTLED_SECONDS", -1)
    (weights := tmp_path / "weights").write_bytes(b"whole")
    cache.file_digest(weights)
    build = partial(cache.cached_network, "a" * 32, partial(shutil.copy, weights))
    build().write_bytes(b"wholf")
    assert build().read_bytes() == b"whole"
    (empty_cache / f"networks/{'b' * 32}.json").write_text("{}")
    (empty_cache / f"networks/{'a' * 32}.lock").touch()
    with FileLock(held := empty_cache / f"networks/{'c' * 32}.lock"):
        assert not prune_cache(older_than_days=1) and len(list(empty_cache.glob("digests/*"))) == 1
        prune_cache(keep_bytes=0)
        assert list(empty_cache.glob("*/*")) == [held]


def test_colour_reaches_the_network_and_has_its_own_entries(network):
    frames = noise_frames(3, shape=(24, 32, 3))
    grey = np.repeat(frames[..., :1], 3, axis=3)
    np.testing.assert_allclose(features(grey, network, colour=True), features(grey, network), atol=1e-5)
    assert relative_error(features(frames, network, colour=True), features(frames, network)) > 0.01


def test_a_gpus_threaded_decoding_gives_the_same_rows(network):
    clips = find_clips([noise_frames(count, count) for count in (1, 40, 17)])
    plain, threaded = open_descriptor(network), open_descriptor(network)
    threaded.is_thread_safe = True
    expected = np.concatenate([rows for _, rows in plain.describe(clips)])
    np.testing.assert_allclose(np.concatenate(describe_clips(threaded, clips)), expected, rtol=1e-6)


def test_a_live_frame_starts_no_thread_and_a_gpu_pads_it_little(network):
    descriptor, clip = open_descriptor(network), find_clips(noise_frames(1))
    list(descriptor.describe(clip))
    engine, ran_on = descriptor.engine, set()
    run, engine.run = engine.run, lambda frames: ran_on.add(threading.current_thread()) or run(frames)
    for _ in range(3):
        list(descriptor.describe(clip))
    assert len(ran_on) == 1
    engine._device = "cuda"
    assert [engine.padded_count(count) for count in (1, 2, 3, 33, 64)] == [1, 2, 4, 64, 64]


def test_workers_describe_motion_as_one_process_does(sharing_every_job, scenes, monkeypatch, tmp_path):
    def described(threads):
        monkeypatch.setenv("FASTCDFG_CACHE", str(tmp_path / str(threads)))
        return features(scenes[0] / "test", "motion", threads=threads)

    np.testing.assert_array_equal(described(2), described(1))
    assert sharing_every_job


def test_the_digests_of_many_files_are_remembered_until_one_changes(tmp_path, monkeypatch):
    monkeypatch.setattr(cache, "SETTLED_SECONDS", -1)
    files = [tmp_path / f"{number}.png" for number in range(cache.MANY_FILES)]
    for file in files:
        file.write_text(file.name)
    expected = [hashlib.sha256(file.name.encode()).hexdigest() for file in files]
    assert cache.file_digests(files) == expected
    with monkeypatch.context() as patch:
        patch.setattr(cache, "_sha256", None)
        assert cache.file_digests(files) == expected
    files[7].write_text("another picture")
    expected[7] = hashlib.sha256(b"another picture").hexdigest()
    assert cache.file_digests(files) == expected
