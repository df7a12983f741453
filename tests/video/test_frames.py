import re
import struct
import tracemalloc

import av
import numpy as np
import pytest
from PIL import Image

from fastcdfg import InputError
from fastcdfg.video import find_clips
from tests.samples import noise_frames, write_images


def read(source):
    [clip] = find_clips(source)
    frames = np.stack(list(clip.grey_frames()))
    assert len(frames) == clip.length
    return frames, clip.warnings


def write_steps(path, codec, count=30, size=(64, 48), spoil=None, audio=False, **options):
    """A video whose frame n has the brightness 20 + 7n."""
    with av.open(path, "w", options={"movflags": "faststart"} if path.suffix == ".mp4" else {}) as container:
        sound = container.add_stream("aac", 8000) if audio else None
        stream = container.add_stream(codec, 10, options=options)
        (stream.cctx.width, stream.cctx.height), stream.cctx.pix_fmt = (
            size,
            {"mjpeg": "yuvj420p", "ffv1": "gray"}.get(codec, "yuv420p"),
        )
        images = [
            av.VideoFrame.from_ndarray(np.full(size[::-1], 20 + 7 * n, np.uint8), "gray")
            for n in range(count)
        ]
        container.mux([packet for image in [*images, None] for packet in stream.encode(image)])
        if sound:
            silence = av.AudioFrame.from_ndarray(np.zeros((2, 1024), np.float32), "fltp", "stereo")
            silence.sample_rate = 8000
            container.mux([*sound.encode(silence), *sound.encode()])
    if spoil is not None:
        with av.open(path) as container:
            start, length = [(packet.pos, packet.size) for packet in container.demux()][spoil]
        content = bytearray(path.read_bytes())
        content[start : start + length] = b"\xfe" * length
        path.write_bytes(content)
    return path


def step_numbers(frames):
    return np.round((frames.mean(axis=(1, 2)) - 20) / 7).astype(int)


def test_frames_come_in_natural_order_without_stray_files(tmp_path):
    frames = noise_frames(12)
    folder = write_images(tmp_path / "café cam", frames, "frame_{}.PNG")
    for name in (".DS_Store", "._frame_1.PNG", "Thumbs.db", "notes.txt"):
        (folder / name).write_bytes(b"x")
    assert np.array_equal(read(folder)[0], frames)


@pytest.mark.parametrize("mode", ["RGB", "RGBA", "P", "LA", "I;16"])
def test_image_modes_give_the_same_grey(tmp_path, mode):
    [frame] = noise_frames(1)
    image = (
        Image.fromarray(frame.astype(np.uint16) * 257)
        if mode == "I;16"
        else Image.fromarray(frame).convert(mode)
    )
    image.save(tmp_path / "1.png")
    assert np.array_equal(read(tmp_path)[0][0], frame)


def test_colour_takes_the_papers_weights(tmp_path):
    colour = noise_frames(2, shape=(24, 32, 3))
    for source in (write_images(tmp_path, colour), colour, list(colour)):
        assert np.abs(read(source)[0] - colour @ [0.299, 0.587, 0.114]).max() <= 0.51


@pytest.mark.parametrize("suffix", ["png", "jpg", "tif"])
@pytest.mark.parametrize(("broken", "stand_in"), [(1, 2), (3, 2)])
def test_a_damaged_image_keeps_its_place_and_is_named(tmp_path, suffix, broken, stand_in):
    whole = read(write_images(tmp_path, noise_frames(4), "{}." + suffix))[0]
    file = tmp_path / f"{broken}.{suffix}"
    file.write_bytes(file.read_bytes()[:-200])
    frames, [warning] = read(tmp_path)
    whole[broken - 1] = whole[stand_in - 1]
    assert np.array_equal(frames, whole) and file.name in warning


def test_the_damaged_tiff_of_ucsd_ped1(data):
    frames, [warning] = read(data / "formats/ucsd-ped1/Test017")
    assert frames.shape == (15, 158, 238) and np.array_equal(frames[7], frames[6]) and "142.tif" in warning


@pytest.mark.parametrize(
    ("name", "codec", "options"),
    [
        ("a.mp4", "libx264", {"audio": True}),
        ("a.avi", "mpeg4", {"bf": "2", "qmax": "2"}),
        ("12:00.MKV", "ffv1", {"size": (33, 25)}),
    ],
)
def test_videos(tmp_path, name, codec, options):
    frames, warnings = read(write_steps(tmp_path / name, codec, **options))
    assert step_numbers(frames).tolist() == list(range(30)) and not warnings
    assert find_clips(tmp_path / name, fps=99)[0].fps == 10


@pytest.mark.parametrize(("name", "codec"), [("a.avi", "mjpeg"), ("a.mp4", "libx264")])
@pytest.mark.parametrize("spoil", [0, 4, 29])
def test_a_damaged_packet_keeps_later_frames_aligned(tmp_path, name, codec, spoil):
    keyframes = {"g": "10", "sc_threshold": "0"} if codec == "libx264" else {}
    frames, warnings = read(write_steps(tmp_path / name, codec, spoil=spoil, **keyframes))
    intact = slice(10, 30) if spoil < 10 else slice(0, 20)
    assert len(frames) == 30 and step_numbers(frames)[intact].tolist() == list(range(30))[intact]
    assert any("cannot be decoded" in warning for warning in warnings)


def test_a_cut_off_video_gives_what_it_has_and_says_so(tmp_path):
    path = write_steps(tmp_path / "a.mp4", "mjpeg")
    path.write_bytes(path.read_bytes()[:-2000])
    frames, warnings = read(path)
    assert 10 < len(frames) < 28 and any("of the 30 frames" in warning for warning in warnings)


def test_memory_does_not_grow_with_length(tmp_path):
    [clip] = find_clips(write_steps(tmp_path / "a.avi", "mpeg4", size=(640, 480)))
    tracemalloc.start()
    count = sum(1 for _ in clip.grey_frames())
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert count == 30 and peak < 8 * 640 * 480


def test_a_frame_of_another_size(tmp_path):
    write_images(tmp_path, [np.full(shape, 9, np.uint8) for shape in ((24, 32), (48, 64))])
    assert np.array_equal(read(tmp_path)[0], np.full((2, 24, 32), 9))
    Image.new("L", (32, 32)).save(tmp_path / "003.png")
    with pytest.raises(InputError, match=r"frame 3.*aspect ratio"):
        read(tmp_path)


@pytest.mark.parametrize("bits", [8, 12])
def test_16_bit_files_with_fewer_bits_in_them_are_not_read_as_black(tmp_path, bits):
    write_images(tmp_path, noise_frames(2).astype(np.uint16) << bits - 8)
    with pytest.raises(InputError, match=f"{bits}-bit values"):
        read(tmp_path)


def test_a_16_bit_clip_may_fade_in(tmp_path):
    frames = np.full((3, 8, 8), [[[0]], [[3]], [[200]]], np.uint16)
    assert np.array_equal(read(write_images(tmp_path, frames * 257))[0], frames)


@pytest.mark.parametrize("stray", ["thumbnail.jpg", "002 (1).png", "002 - Copy.png", "002 copy 2.png"])
def test_a_stray_image_is_not_taken_for_a_frame(tmp_path, stray):
    Image.new("L", (32, 24)).save(write_images(tmp_path, noise_frames(3)) / stray)
    with pytest.raises(InputError, match=re.escape(stray)):
        find_clips(tmp_path)


def test_frames_that_windows_numbered_are_not_copies(tmp_path):
    assert len(read(write_images(tmp_path, noise_frames(3), "cam 2 ({}).png"))[0]) == 3


def test_a_missing_frame_is_named_but_an_even_step_is_not(tmp_path):
    (write_images(tmp_path / "gap", noise_frames(20)) / "007.png").unlink()
    [warning] = read(tmp_path / "gap")[1]
    assert "missing before 008.png" in warning
    assert not read(write_images(tmp_path / "sampled", noise_frames(20), "{}0.png"))[1]


def test_a_folder_of_clips_skips_masks_and_other_files(tmp_path):
    for name in ("b.10", "b.2", "b.2_gt"):
        write_images(tmp_path / name, noise_frames(1))
    write_steps(tmp_path / "a.avi", "mpeg4")
    (tmp_path / "labels.m").touch()
    assert [clip.name for clip in find_clips(tmp_path)] == ["a", "b.2", "b.10"]


def test_bad_clips_name_the_file_and_the_cause(tmp_path):
    (tmp_path / "clips/empty").mkdir(parents=True)
    write_images(tmp_path / "clips/good", noise_frames(1))
    (tmp_path / "text.mp4").write_text("not a video")
    (write_images(tmp_path / "junk", []) / "1.png").write_text("not an image")
    write_images(write_images(tmp_path / "twice", noise_frames(2)), noise_frames(1), "{:03}.jpg")
    cases = {
        "missing": "no such file",
        "clips": "empty: the clip is empty",
        "clips/empty": "no images or video",
        "clips/good/001.png": "one image is not a clip",
        "text.mp4": "cannot be read as video",
        "junk": "no frame that can be decoded",
        "twice": "two formats",
    }
    for name, cause in cases.items():
        with pytest.raises(InputError, match=cause) as caught:
            read(tmp_path / name)
        assert str(tmp_path / name) in str(caught.value)
    with pytest.raises(InputError, match="uint8"):
        read(np.zeros((2, 8, 8)))


def test_a_huge_frame_is_refused_before_it_is_decoded(tmp_path):
    (tmp_path / "1.pgm").write_bytes(b"P5 9000 9000 255 ")
    with pytest.raises(InputError, match="limit"):
        read(tmp_path)


def test_a_rotation_tag_turns_the_picture_upright(tmp_path):
    upright = np.zeros((64, 48), np.uint8)
    upright[:16] = 200
    # The track header's matrix says: turn a quarter clockwise for display, as a phone held upright does.
    identity, turn = (
        struct.pack(">5i", a, b, 0, c, a) for a, b, c in ((1 << 16, 0, 0), (0, 1 << 16, -1 << 16))
    )
    with av.open(tmp_path / "a.mp4", "w") as container:
        stream = container.add_stream("mpeg4", 10)
        stream.cctx.width, stream.cctx.height = 64, 48
        container.mux(
            [*stream.encode(av.VideoFrame.from_ndarray(np.rot90(upright).copy(), "gray")), *stream.encode()]
        )
    head, tag, rest = (tmp_path / "a.mp4").read_bytes().partition(b"tkhd")
    (tmp_path / "a.mp4").write_bytes(head + tag + rest.replace(identity, turn, 1))
    assert np.abs(read(tmp_path / "a.mp4")[0][0].astype(int) - upright).max() < 8
    pixels = next(find_clips(tmp_path / "a.mp4")[0].frames()).pixels
    assert pixels.shape == (64, 48)
    for small in (pixels.luma((32, 24)), pixels.rgb((32, 24))[..., 1]):
        assert np.abs(small.astype(int) - upright[::2, ::2]).max() < 8


def test_a_variable_rate_keeps_each_frame_once(tmp_path):
    with av.open(tmp_path / "a.mkv", "w") as container:
        stream = container.add_stream("ffv1", 10)
        stream.cctx.width, stream.cctx.height, stream.cctx.pix_fmt = 32, 24, "gray"
        for number, moment in enumerate([0, 1, 2, 9, 10, 30]):
            frame = av.VideoFrame.from_ndarray(np.full((24, 32), 20 + 7 * number, np.uint8), "gray")
            frame.pts = moment
            container.mux(stream.encode(frame))
    frames, warnings = read(tmp_path / "a.mkv")
    assert step_numbers(frames).tolist() == list(range(6)) and not warnings


def test_a_tag_that_is_not_utf8_does_no_harm(tmp_path):
    content = write_steps(tmp_path / "a.avi", "mjpeg").read_bytes()
    assert b"Lavf" in content
    (tmp_path / "a.avi").write_bytes(content.replace(b"Lavf", "Café".encode("latin-1")))
    frames, warnings = read(tmp_path / "a.avi")
    assert step_numbers(frames).tolist() == list(range(30)) and not warnings


def test_an_unknown_codec_is_refused(tmp_path):
    content = write_steps(tmp_path / "a.avi", "ffv1").read_bytes()
    (tmp_path / "a.avi").write_bytes(content.replace(b"FFV1", b"ZQZQ"))
    with pytest.raises(InputError, match="no video that can be decoded"):
        read(tmp_path / "a.avi")


@pytest.mark.parametrize("name", ["12:30.mp4", "pipe:1.mp4", "100%d.mp4"])
def test_a_name_is_never_a_protocol_or_a_pattern(tmp_path, monkeypatch, name):
    monkeypatch.chdir(tmp_path)
    write_steps(tmp_path / name, "libx264")
    assert step_numbers(read(name)[0]).tolist() == list(range(30))


@pytest.mark.parametrize("name", ["a.mkv", "a.avi", "a.flv"])
def test_every_container_that_declares_its_length_shows_a_cut(tmp_path, name):
    path = write_steps(tmp_path / name, "libx264", audio=name == "a.mkv", g="1")
    assert not read(path)[1]
    with av.open(path) as container:
        cut = [packet.pos for packet in container.demux(video=0)][12]
    path.write_bytes(path.read_bytes()[: cut - 8])
    frames, warnings = read(path)
    assert len(frames) in (11, 12) and "that it declares" in warnings[-1]


@pytest.mark.parametrize("name", ["a.ts", "a.h264"])
@pytest.mark.parametrize("b_frames", ["0", "2"])
def test_a_recording_that_starts_between_key_frames_keeps_its_numbering(tmp_path, name, b_frames):
    path = write_steps(tmp_path / name, "libx264", g="10", sc_threshold="0", bf=b_frames)
    with av.open(path) as container:
        starts = [packet.pos for packet in container.demux()]
    content = path.read_bytes()
    path.write_bytes(content[: starts[0]] + content[starts[4] :])
    [clip] = find_clips(path)
    frames = list(clip.frames())
    assert [frame.is_damaged for frame in frames] == [True] * 6 + [False] * 20 and clip.length == 26
    assert step_numbers(read(path)[0]).tolist() == [10] * 6 + list(range(10, 30))
    assert np.diff([frame.seconds for frame in frames[6:]]) == pytest.approx(0.1)
    assert len(clip.warnings) == 1 and "the first 6 frames cannot be decoded" in clip.warnings[0]


def test_mpeg4_frames_before_the_first_key_frame_are_damaged(tmp_path):
    path = write_steps(tmp_path / "a.ts", "mpeg4", g="10", sc_threshold="1000000000")
    with av.open(path) as container:
        starts = [packet.pos for packet in container.demux()]
    content = path.read_bytes()
    path.write_bytes(content[: starts[0]] + content[starts[4] :])
    [clip] = find_clips(path)
    assert [frame.is_damaged for frame in clip.frames()] == [True] * 6 + [False] * 20
    assert "starts between key frames" in clip.warnings[0]


def test_a_killed_recorders_mkv_says_that_it_is_cut_off_though_it_declares_no_length(tmp_path):
    with av.open(path := tmp_path / "a.mkv", "w", options={"live": "1"}) as container:
        stream = container.add_stream("ffv1", 10, width=32, height=24, pix_fmt="gray")
        for image in noise_frames(10, shape=(24, 32)):
            container.mux(stream.encode(av.VideoFrame.from_ndarray(image, "gray")))
    assert not read(path)[1]
    whole = path.read_bytes()
    path.write_bytes(whole + bytes.fromhex("1C53BB6B E4") + bytes(100))  # An index of 100 bytes.
    assert not read(path)[1]
    path.write_bytes(whole[:-100])
    assert read(path)[1] == ["the file is cut off after 9 frames, within the next one"]


@pytest.mark.parametrize("spoil", [None, 4, 28, 29])
def test_decoder_threads_change_no_frame(tmp_path, monkeypatch, spoil):
    path = write_steps(tmp_path / "a.mp4", "libx264", spoil=spoil, g="10", sc_threshold="0", bf="0")

    def sound_frames():
        return [None if f.is_damaged else f.pixels.grey().tolist() for f in find_clips(path)[0].frames()]

    alone = sound_frames()
    monkeypatch.setattr("fastcdfg.video.files.decoder_threads", lambda stream: 4)
    assert sound_frames() == alone and len(alone) == 30 and (None in alone) == (spoil is not None)


def test_libtiff_prints_nothing(tmp_path, capfd):
    for number, frame in enumerate(noise_frames(2)):
        Image.fromarray(frame).save(tmp_path / f"{number}.tif", compression="tiff_lzw")
    content = (tmp_path / "1.tif").read_bytes()
    (tmp_path / "1.tif").write_bytes(content[:20] + b"\xff" * 200 + content[220:])
    assert "1.tif cannot be decoded" in read(tmp_path)[1][0] and not capfd.readouterr().err
