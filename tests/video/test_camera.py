"""Cameras that misbehave, played by small servers on loopback."""

import base64
import gc
import io
import itertools
import json
import shutil
import ssl
import subprocess
import threading
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import av
import numpy as np
import pytest

from bench.loopback import free_port, is_listening, running, until
from fastcdfg import InputError
from fastcdfg.live.site.replay import replay
from fastcdfg.video import Frame, connection, find_clips, reader, recording
from fastcdfg.video import camera as camera_module
from fastcdfg.video.camera import Camera, Outage, PacketLoss, Recovery
from fastcdfg.video.h264 import LossDetector
from fastcdfg.video.remux import clip_suffix, remux
from fastcdfg.video.timeline import Timeline
from tests.video.test_frames import step_numbers, write_steps
from tests.video.test_timing import EVEN, write_timed

PATIENCE = 30
KEY_EVERY_TEN = {"g": "10", "sc_threshold": "0"}


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.requests.append(self)
        with suppress(OSError):
            self.server.answer(self)

    def send(self, content, *, length=None, status=200, **headers):
        self.send_response(status)
        for name, value in (headers | ({"Content-Length": length} if length else {})).items():
            self.send_header(name.replace("_", "-"), str(value))
        self.end_headers()
        self.wfile.write(content)

    def log_message(self, *_):
        pass


@pytest.fixture
def stop(stop, monkeypatch):
    """The shared fixture, with limits under which no frame is late on a busy machine."""
    for name in ("LATE_SECONDS", "LOST_SECONDS"):
        monkeypatch.setattr(reader, name, PATIENCE)
    monkeypatch.setattr(camera_module, "FIRST_RETRY_SECONDS", 0.01)
    return stop


@pytest.fixture
def serve():
    servers = []

    def start(answer, key_pair=None):
        server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        server.answer, server.requests = answer, []
        server.address = f"http{'s' if key_pair else ''}://127.0.0.1:{server.server_port}"
        if key_pair:
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            context.load_cert_chain(*key_pair)
            server.socket = context.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        servers.append(server)
        return server

    yield start
    for server in servers:
        server.shutdown()
        server.server_close()


@pytest.fixture
def live(serve, monkeypatch):
    """Serves these bytes on every connection, as a camera that then fails."""
    monkeypatch.setattr(connection, "MIN_RECORDING_SPEED", np.inf)
    return lambda content: serve(lambda request: request.send(content)).address


@pytest.fixture(scope="module")
def video(tmp_path_factory):
    """Thirty frames of H.264, with B-frames, in MPEG-TS."""
    return write_steps(tmp_path_factory.mktemp("video") / "a.ts", "libx264", **KEY_EVERY_TEN).read_bytes()


def until_outage(items):
    return list(itertools.takewhile(lambda item: not isinstance(item, Outage), items))


def pictured(frames):
    return step_numbers(np.stack([frame.pixels.grey() for frame in frames])).tolist()


def test_numbers_and_seconds_go_on_over_an_outage(live, video, stop):
    packets = []
    camera = Camera(live(video), stop, on_packet=packets.append)
    items = camera.read()
    before, (recovery, *after) = until_outage(items), until_outage(items)
    assert isinstance(recovery, Recovery) and recovery.frame == len(before) + 1 > 25
    assert [frame.number for frame in before + after] == list(range(1, 2 * len(before) + 1))
    steps = np.diff([frame.seconds for frame in before + after])
    assert steps[len(before) - 1] >= 2 and np.delete(steps, len(before) - 1) == pytest.approx(0.1)
    assert (camera.fps, camera.outages, camera.dropped, len(packets)) == (10, 2, 0, 60)
    assert packets[0].stream is packets[29].stream is not packets[30].stream
    assert sorted(timed.seconds for timed in packets[30:]) == pytest.approx(
        after[0].seconds + EVEN[:30], abs=0.35
    )


@pytest.mark.parametrize("is_file", [False, True])
@pytest.mark.parametrize(
    ("name", "codec"), [("a.ts", "libx264"), ("a.mjpeg", "mjpeg"), ("a.nut", "rawvideo")]
)
def test_packets_make_a_clip_after_their_source_has_closed(serve, stop, tmp_path, is_file, name, codec):
    path, packets = write_steps(tmp_path / name, codec), []
    content = path.read_bytes()
    source = path if is_file else serve(lambda request: request.send(content, length=len(content))).address
    assert len(list(Camera(source, stop, fps=10, on_packet=packets.append).frames())) == 30
    gc.collect()
    (copy := tmp_path / f"copy{clip_suffix(packets)}").write_bytes(remux(packets))
    frames = list(find_clips(copy)[0].frames())
    assert pictured(frames) == list(range(30)) and [f.seconds for f in frames] == pytest.approx(EVEN[:30])


@pytest.mark.parametrize("force_fps", [None, 5, 20])
def test_dropped_frames_are_counted_whatever_the_rate(live, stop, tmp_path, force_fps):
    kept = np.delete(np.arange(40), [12, 20, 21])
    content = write_timed(tmp_path / "a.ts", EVEN[kept], tune="zerolatency").read_bytes()
    camera = Camera(live(content), stop, fps=99, force_fps=force_fps)
    frames = until_outage(camera.read())
    assert [frame.number - 1 for frame in frames] == kept.tolist() and camera.dropped == 3
    assert [frame.seconds for frame in frames] == pytest.approx(kept / (force_fps or 10))


def test_a_rate_that_halves_at_night_does_not_go_on_dropping():
    timeline = Timeline(None, None)
    timeline.connect(10, has_timestamps=True, is_recording=False)
    for stamp in np.r_[EVEN[:50], 5 + 2 * EVEN]:
        timeline.advance(stamp, 0, 0)
    assert timeline.number <= 255 and timeline.seconds == pytest.approx(stamp) and timeline.fps == 5


def test_a_clock_that_is_set_forward_adds_no_hours():
    timeline = Timeline(None, None)
    timeline.connect(10, has_timestamps=True, is_recording=False)
    for moment in EVEN:
        timeline.advance(moment + 3600 * (moment > 7), moment, 0)
    assert timeline.number == 200 and timeline.seconds == pytest.approx(EVEN[-1] + 2)


def test_frames_without_timestamps_are_timed_by_their_arrival():
    timeline, seconds = Timeline(None, None), []
    timeline.connect(None, has_timestamps=False, is_recording=False)
    for index in range(200):
        timeline.advance(None, index // 4 + index % 4 / 1000, 0)
        seconds.append(timeline.seconds)
    assert np.diff(seconds)[20:] == pytest.approx(0.25, rel=0.06) and timeline.number < 204


@pytest.mark.parametrize("has_length", [True, False])
def test_a_recording_is_read_once(serve, stop, tmp_path, has_length):
    content = write_timed(tmp_path / "a.ts", np.arange(700) / 10).read_bytes()
    server = serve(lambda request: request.send(content, length=has_length and len(content)))
    assert [item.number for item in Camera(server.address, stop).read()] == list(range(1, 701))
    assert not stop.is_set()


def test_a_recording_that_breaks_off_is_not_replayed(serve, video, stop):
    server = serve(lambda request: request.send(video, length=2 * len(video)))
    with pytest.raises(InputError, match="the recording broke off after frame"):
        list(Camera(server.address, stop).read())


def test_a_wrong_password_is_not_tried_again(serve, video, stop):
    def answer(request):
        if request.headers["Authorization"] == "Basic " + base64.b64encode(b"admin:a#b/c?d").decode():
            return request.send(video, length=len(video))
        request.send(b"", status=401, WWW_Authenticate='Basic realm="camera"')

    server = serve(answer)
    assert len(list(Camera(server.address.replace("//", "//admin:a#b/c?d@"), stop).read())) == 30
    server.requests.clear()
    items = Camera(server.address.replace("//", "//admin:wrong@"), stop).read()
    assert (
        "refused the user name or the password (status 401); the next try is in 30 min" in next(items).reason
    )
    threading.Timer(0.5, stop.set).start()
    assert not list(items) and sum("Authorization" in each.headers for each in server.requests) == 1
    with pytest.raises(InputError, match=r"status 401\)$"):
        find_clips(server.address.replace("//", "//admin:wrong@"), minutes=1)


def key_pair(folder, name):
    if not shutil.which("openssl"):
        pytest.skip("openssl is not on PATH")
    files = folder / f"{name}.pem", folder / f"{name}.key"
    line = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=IPC -days 2"
    subprocess.run([*line.split(), "-out", files[0], "-keyout", files[1]], check=True, capture_output=True)
    return files


class Playlist:
    """A live HLS stream, of segments that are 6 s long. The test says how many have been published."""

    def __init__(self, folder):
        options = {"g": "60", "sc_threshold": "0", "tune": "zerolatency"}
        self.segments = [
            write_timed(folder / f"{index}.ts", 6 * index + EVEN[:60], **options).read_bytes()
            for index in range(3)
        ]
        self.published, self.is_down = 1, False

    def __call__(self, request):
        name = request.path.strip("/")
        if self.is_down:
            return request.send(b"", status=503)
        # A target of one second makes the client ask again soon.
        lines = ["#EXTM3U", "#EXT-X-TARGETDURATION:1", "#EXT-X-MEDIA-SEQUENCE:0"]
        lines += [f"#EXTINF:0.2,\n{index}.ts" for index in range(self.published)]
        content = self.segments[int(name[0])] if name.endswith(".ts") else "\n".join([*lines, ""]).encode()
        request.send(content, length=len(content))


def test_hls_is_silent_between_segments_and_repeats_none(serve, stop, tmp_path, monkeypatch):
    monkeypatch.setattr(connection, "STALL_SECONDS", 0.3)
    playlist = Playlist(tmp_path)
    items = Camera(serve(playlist).address + "/live.m3u8", stop).read()
    frames = list(itertools.islice(items, 50))
    threading.Timer(1, lambda: setattr(playlist, "published", 2)).start()
    frames += itertools.islice(items, 60)
    playlist.is_down = True
    frames += until_outage(items)
    assert [frame.number for frame in frames] == list(range(1, 121))
    playlist.is_down = False
    threading.Timer(1, lambda: setattr(playlist, "published", 3)).start()
    assert isinstance(next(items), Recovery) and playlist.published == 3


@pytest.mark.parametrize("path", ["/video", "/live.m3u8"])
def test_a_camera_is_trusted_by_its_own_certificate_alone(serve, video, stop, tmp_path, path):
    own, other = key_pair(tmp_path, "own"), key_pair(tmp_path, "other")
    server = serve(Playlist(tmp_path) if "m3u8" in path else lambda request: request.send(video), own)
    for certificate in (None, other[0]):
        outage = next(Camera(server.address + path, stop, certificate=certificate).read())
        assert "certificate is not trusted" in outage.reason and not server.requests
    assert isinstance(next(Camera(server.address + path, stop, certificate=own[0]).read()), Frame)
    with pytest.raises(InputError, match="not a certificate"):
        Camera(server.address, certificate=own[1])


def without_packet(content, index):
    """As a relay passes on a stream in which it has lost a frame: nothing but the video shows that."""
    relayed = io.BytesIO()
    with av.open(io.BytesIO(content)) as source, av.open(relayed, "w", "mpegts") as container:
        stream = container.add_stream_from_template(source.streams.video[0])
        for place, packet in enumerate(source.demux()):
            if packet.size and place != index:
                packet.stream = stream
                container.mux(packet)
    return relayed.getvalue()


def textured(path, codec, **options):
    """Forty frames that take several transport packets each, with a key frame in every ten."""
    texture = np.random.default_rng(0).integers(0, 256, (136, 128), np.uint8)
    with av.open(path, "w") as container:
        stream = container.add_stream(codec, 10, options | {"g": "10"}, width=128, height=96)
        for index in range(40):
            image = np.ascontiguousarray(texture[index : index + 96] ^ (index % 2 * 32))
            container.mux(stream.encode(av.VideoFrame.from_ndarray(image, "gray")))
        container.mux(stream.encode())
    return path.read_bytes()


@pytest.mark.parametrize(
    ("codec", "options"),
    [
        ("libx264", {"bf": "0", "sc_threshold": "0"}),
        ("libx265", {"x265-params": "log-level=none:pools=none:bframes=0:scenecut=0"}),
    ],
)
@pytest.mark.parametrize("lost", ["part of a frame", "a whole frame", "a frame before it was sent"])
def test_packet_loss_is_damage_until_the_next_key_frame(live, stop, tmp_path, codec, options, lost):
    content = textured(tmp_path / "a.ts", codec, **options)
    with av.open(io.BytesIO(content)) as container:
        starts = [packet.pos for packet in container.demux() if packet.size]
    first, last = (starts[13] + 2 * 188, starts[13] + 4 * 188) if "part" in lost else starts[13:15]
    content = without_packet(content, 13) if "sent" in lost else content[:first] + content[last:]
    camera = Camera(live(content), stop)
    items = until_outage(camera.read())
    [loss] = [item for item in items if isinstance(item, PacketLoss)]
    frames = [item for item in items if isinstance(item, Frame)]
    clean = [frame.number for frame in frames if not frame.is_damaged]
    # MPEG-TS blames the frames just before a loss as well.
    assert 12 <= loss.frame <= 15 and clean == [*range(1, min(loss.frame, 14)), *range(21, 41)]
    assert camera.damaged == len(frames) - len(clean)


@pytest.mark.parametrize(
    "settings", ["bframes=0", "bframes=3", "cqm=jvt:slices=3", "interlaced=1", "cabac=0:8x8dct=0"]
)
def test_a_lost_h264_frame_is_found_by_its_number(tmp_path, settings):
    content = textured(tmp_path / "a.h264", "libx264", **{"x264-params": f"{settings}:scenecut=0:keyint=99"})
    with av.open(io.BytesIO(content)) as container:
        packets = [bytes(packet) for packet in container.demux() if packet.size]

    def losses(without):
        detector = LossDetector(None)
        return [
            place for place, data in enumerate(packets) if place != without and detector.follows_loss(data)
        ]

    assert losses(None) == []
    for place in range(1, 39):
        is_reference = packets[place].split(b"\0\0\1")[-1][0] >> 5
        assert losses(place) == ([place + 1] if is_reference else [])


def test_an_address_is_recorded_for_some_minutes(live, video, stop, monkeypatch):
    monkeypatch.setattr(recording, "MAX_CLIP_BYTES", 1)
    clips = find_clips(live(video) + "/?key=secret", minutes=2.45 / 60)
    assert [pictured(clip.frames()) for clip in clips[:2]] == [list(range(10)), list(range(10, 20))]
    assert len(clips) == 3 and clips[0].fps == 10 and "secret" not in str(clips[1])
    folder = clips[0].files[0].parent
    del clips
    gc.collect()
    assert not folder.exists()


def test_stop_ends_a_camera_that_sends_nothing(serve, stop):
    release = threading.Event()
    server = serve(lambda request: (stop.set(), release.wait(PATIENCE)))
    assert not list(Camera(server.address, stop).read())
    release.set()


@pytest.mark.skipif(not shutil.which("mediamtx"), reason="the RTSP server mediamtx is not on PATH")
@pytest.mark.parametrize("is_secure", [True, False])
def test_rtsp_and_hls_from_a_real_server(stop, tmp_path, is_secure):
    (certificate, key), password = key_pair(tmp_path, "own"), "a#b@c+d"
    rtsp, rtsps, hls = (f"127.0.0.1:{free_port()}" for _ in range(3))
    settings = dict.fromkeys(("rtmp", "webrtc", "srt"), False) | {
        "rtspAddress": rtsp,
        "rtspsAddress": rtsps,
        "rtspTransports": ["tcp"],
        "rtspEncryption": "optional",
        "hlsAddress": hls,
        "hlsEncryption": is_secure,
        "hlsVariant": "mpegts",
        "hlsAlwaysRemux": True,
        "paths": {"camera": {}},
        "authInternalUsers": [
            {"user": "any", "permissions": [{"action": "publish"}]},
            {"user": "admin", "pass": password, "permissions": [{"action": "read"}]},
        ],
    }
    for server in ("rtsp", "hls"):
        settings |= {f"{server}ServerCert": str(certificate), f"{server}ServerKey": str(key)}
    (tmp_path / "server.yml").write_text(json.dumps(settings))
    clip = write_steps(tmp_path / "a.mp4", "libx264", bf="0", **KEY_EVERY_TEN)

    def publish():
        with suppress(OSError, av.FFmpegError):
            replay(clip, f"rtsp://{rtsp}/camera", "rtsp", rtsp_transport="tcp")

    addresses = [f"rtsps://{rtsps}/camera", f"https://{hls}/camera/index.m3u8"]
    addresses = addresses if is_secure else [f"rtsp://{rtsp}/camera", f"http://{hls}/camera/index.m3u8"]
    trust = {"certificate": certificate if is_secure else None}
    with running("mediamtx", tmp_path / "server.yml", stdout=subprocess.DEVNULL, cwd=tmp_path):
        until(lambda: is_listening(int(hls.partition(":")[2])))
        threading.Thread(target=publish, daemon=True).start()
        for address in addresses:
            camera = Camera(address.replace("//", f"//admin:{password}@"), stop, **trust)
            frames = list(itertools.islice(camera.frames(), 12))
            assert (np.diff(pictured(frames)) % 30 == 1).all() and not camera.damaged
            assert np.diff([frame.seconds for frame in frames]) == pytest.approx([0.1] * 11)
        assert next(Camera(addresses[0].replace("//", "//admin:wrong@"), stop, **trust).read()).is_refused
