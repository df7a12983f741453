"""Addresses as people type them: their passwords must work, and must never be shown."""

import traceback
from pathlib import Path
from urllib.parse import unquote, urlsplit

import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

import fastcdfg
from fastcdfg import InputError
from fastcdfg.datasets.domains import open_domains, training_clips
from fastcdfg.support.files import check_output
from fastcdfg.support.redaction import without_secrets
from fastcdfg.video import find_clips
from fastcdfg.video.address import check_address
from tests.samples import noise_frames

SPELLINGS = [
    "rtsp://u:{}@cam:554/live",
    "http://cam/v?pw={}",
    "rtsp://cam/user=a&pw={}",
    "rtsp:/u:{}@cam/live",
    "rtsp//u:{}@cam/live",
    "rtsp:u:{}@cam/live",
    "rtsp;//u:{}@cam/live",
    "rtsp:\\\\u:{}@cam\\live",
    "rstp://u:{}@cam/live",
    "://u:{}@cam/live",
    " rtsp://u:{}@cam/live",
    "u:{}@cam/live",
    "rtsp://u:{}cam/live",
    "http:/cam/v?pw={}",
    "cam/v?user=u&password={}",
]


@settings(derandomize=True, deadline=None, max_examples=400)
@given(st.text("@/:?#&;% a", max_size=4), st.sampled_from(SPELLINGS))
def test_no_part_of_a_password_is_shown(middle, pattern):
    # Where the @ before the host was forgotten, nothing tells one in the password from it.
    assume(not ("@" in middle and "{}cam" in pattern))
    address = pattern.format(f"XY{middle}XY")
    assert "XY" not in without_secrets(address)
    assert "XY" not in without_secrets(str(Path(address)))


@pytest.mark.parametrize("name", ["clips/12:30.mp4", "me@home/a.mp4", "C:\\clips\\a@b.mp4", "https.mp4"])
def test_a_path_is_shown_whole(name):
    assert without_secrets(name) == name


@pytest.mark.parametrize("pattern", SPELLINGS)
@pytest.mark.parametrize("function", [find_clips, training_clips, open_domains])
@pytest.mark.parametrize("kind", [str, Path])
def test_an_address_in_place_of_a_clip_is_an_error_without_its_password(pattern, function, kind):
    secret = "XY" + "z"
    with pytest.raises(InputError) as caught:
        function(kind(pattern.format(secret)))
    assert secret not in "".join(traceback.format_exception(caught.value))


@pytest.mark.parametrize("password", ["a#b", "a/b", "a?b", "12/b", "12#b", "a@b", "a:b c", "100%", "é+&"])
@pytest.mark.parametrize("host", ["10.0.0.5:554", "cam", "[::1]"])
def test_a_password_may_hold_any_character(password, host):
    address = check_address(f"RTSP://admin:{password}@{host}/live?channel=1")
    parts = urlsplit(address)
    assert (parts.username, unquote(parts.password)) == ("admin", password)
    assert address.endswith(f"@{host}/live?channel=1") and check_address(address) == address


@pytest.mark.parametrize(
    "address",
    [
        "http://cam/v?user=a@b.org",
        "http://10.0.0.5:80/v?user=a@b.org",
        "rtsp://u:p@10.0.0.5/a@b",
        "udp://@:5000",
    ],
)
def test_an_at_sign_after_the_host_is_left_alone(address):
    assert check_address(address) == address


@pytest.mark.parametrize(
    ("address", "cause"),
    [
        ("rtsp://admin:XY@b/XY@cam/live", "unclear where the password ends"),
        ("rtsp://j.doe:12/XY@cam/live", "unclear where the password ends"),
        ("rstp://admin:XY@cam/live", "must begin with rtsp://"),
        ("rtsp://admin:XYcam/live", "needs the form"),
        ("rtsp://admin:XY@/live", "needs the form"),
    ],
)
def test_an_unclear_address_is_refused(address, cause):
    with pytest.raises(InputError, match=cause) as caught:
        check_address(address)
    assert "XY" not in str(caught.value)


@pytest.mark.parametrize("address", ["rtsp://u:XYZ@cam/live", "rtsp:/u:XYZ@cam/live", "u:XYZ@cam/live"])
def test_an_address_in_the_place_of_a_file_is_not_repeated(address, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("scores.csv").write_text("clip,frame,score\na,1,0")
    for call in (
        lambda path: fastcdfg.Detector(path).fit(noise_frames(9)),
        fastcdfg.Detector.load,
        fastcdfg.NaryTreeClassifier.load,
        fastcdfg.NaryTreeClassifier().fit,
        fastcdfg.watch_site,
        fastcdfg.load_results,
        lambda path: fastcdfg.sweep(config=path),
        lambda path: fastcdfg.evaluate(path, "."),
        lambda path: fastcdfg.evaluate("scores.csv", path),
        check_output,
    ):
        with pytest.raises(InputError) as caught:
            call(address)
        assert "XYZ" not in "".join(traceback.format_exception(caught.value))


def test_commands_do_not_echo_a_password(command, tmp_path):
    for arguments, status in (
        (("fit", "rtsp://admin:XYZ@cam/live", "--out", tmp_path / "model"), 1),
        (("score", "rtsp:/admin:XYZ@cam/live", "clip.mp4", "--out", tmp_path / "scores.csv"), 1),
        (("watch", "model", "clip.mp4", "admin:XYZ@cam/live"), 2),
        (("watch", "model", "clip.mp4", "--fps=rtsp//admin:XYZ@cam/live"), 2),
    ):
        errors = command(*arguments, status=status).stderr
        assert "XYZ" not in errors
