from urllib.parse import unquote, urlsplit

import pytest
from hypothesis import given
from hypothesis import strategies as st

from fastcdfg import InputError
from fastcdfg.live.site.config import camera_key, read_config
from fastcdfg.live.site.sinks.webhook import webhook_sinks
from fastcdfg.video.camera import Camera

SECRET = "hunter2"
CAMERA = f'[cameras.gate]\nstream = "rtsp://admin:{SECRET}@127.0.0.1/live"\n'
SITE = f'data = "site"\n{CAMERA}'


def read(folder, text, encoding="utf-8"):
    (folder / "site.toml").write_text(text, encoding=encoding)
    return read_config(folder / "site.toml")


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (CAMERA, "data: is needed"),
        ('data = "site"', "cameras: is needed"),
        ('data = "site"\n[cameras]', "cameras: should not be empty"),
        ('data = "site"\n[cameras.gate]', "cameras.gate.stream: is needed"),
        (f"data = 3\n{CAMERA}", "data: should be a path"),
        (f"keep_gb = 0\n{SITE}", "keep_gb: should be greater than 0"),
        (f"keep_gb = nan\n{SITE}", "keep_gb: should be"),
        (f"keep_gb = true\n{SITE}", "keep_gb: should be a number"),
        (f'{SITE}false_alarm_rate = "1%"', "cameras.gate.false_alarm_rate: should be a number, without"),
        (SITE.replace(" = ", "\u00a0= "), "retype its curly quotes and non-breaking spaces"),
        (f"keepgb = 1\n{SITE}", "unknown key 'keepgb'; did you mean keep_gb?"),
        (f'{SITE}modle = "a"', "cameras.gate: unknown key 'modle'; did you mean model?"),
        (f'{SITE}model = "none.model"', "cameras.gate.model: there is no such file"),
        (f"{SITE}false_alarm_rate = 2", "cameras.gate.false_alarm_rate: should be less"),
        (SITE.replace("rtsp://", ""), "cameras.gate.stream: it is neither an address"),
        (SITE.replace("admin", "${NOT_SET_ANYWHERE}"), "stream: the environment variable NOT_SET_ANYWHERE"),
        (SITE.replace('live"', "live"), "not valid TOML"),
        (f'{SITE}[webhooks]\nurl = "http://127.0.0.1/{SECRET}"', "[[webhooks]]"),
        (f'{SITE}[[webhooks]]\nurl = "file:///{SECRET}"', "webhooks[1].url: should be http://HOST"),
        (f'{SITE}[[webhooks]]\nurl = "http://a:{SECRET}#x@127.0.0.1"', "webhooks[1].url"),
        (f'{SITE}[[webhooks]]\nurl = "http://a:1/{SECRET}@127.0.0.1"', "webhooks[1].url"),
        (f'{SITE}[[webhooks]]\nurl = "http://a:b@{SECRET}?c@127.0.0.1"', "webhooks[1].url"),
        (f'{SITE}[[webhooks]]\nurl = "http://127.0.0.1"\ntypes = ["events"]', "webhooks[1].types[1]"),
        (f'{SITE}[[webhooks]]\nurl = "http://127.0.0.1"\nheaders = {{A = "{SECRET}\\nB: c"}}', "headers"),
        (f'{SITE}[mqtt]\nurl = "mqtt://a:{SECRET}/x@127.0.0.1"', "mqtt.url"),
        (f'{SITE}[mqtt]\nurl = "mqtt://127.0.0.1"\ntopic = "a/#"', "mqtt.topic: should be letters"),
        (f'{SITE}[web]\nlisten = "8700"', "web.listen: should be HOST:PORT"),
        (f'{SITE}[web]\nlisten = "0.0.0.0:8700"', "web.token is needed"),
        (f'{SITE}[web]\nurl = "https://cameras.example"', "web.token is needed"),
        (f'{SITE}[web]\ntoken = "{SECRET}"', "web.token: should be at least 16"),
    ],
)
def test_a_wrong_config_names_the_key_and_no_secret(tmp_path, text, cause):
    with pytest.raises(InputError) as refusal:
        read(tmp_path, text)
    assert cause in str(refusal.value) and SECRET not in str(refusal.value)


def test_no_slip_of_one_character_shows_a_secret(tmp_path):
    text = (
        f'{SITE}[[webhooks]]\nurl = "http://a:{SECRET}@127.0.0.1/a/{SECRET}"\nheaders = {{A = "{SECRET}"}}\n'
        f'[mqtt]\nurl = "mqtt://a:{SECRET}@127.0.0.1"\n[web]\ntoken = "{SECRET * 3}"\n'
    )
    for place in range(len(text)):
        for slip in ("", "/", "@", '"'):
            try:
                config = read(tmp_path, text[:place] + slip + text[place + 1 :])
                shown = [repr(config), Camera(config.cameras.popitem()[1].stream.get_secret_value()).name]
                shown += [sink.name for sink in webhook_sinks(config.webhooks)]
            except InputError as error:
                shown = [str(error)]
            assert SECRET not in "".join(shown), (text[:place], slip)


def test_paths_are_relative_to_the_file_as_notepad_saves_it(tmp_path):
    (tmp_path / "a.mp4").touch()
    config = read(tmp_path, 'data = "site"\r\n[cameras.a]\r\nstream = "a.mp4"\r\n[web]\r\n', "utf-8-sig")
    assert config.data == tmp_path / "site" and config.keep_gb == 2
    assert config.cameras["a"].stream.get_secret_value() == str(tmp_path / "a.mp4")
    assert (config.web.host, config.web.port) == ("127.0.0.1", 8700)


def test_a_password_from_the_environment_is_taken_letter_for_letter(tmp_path, monkeypatch):
    monkeypatch.setenv("PASSWORD", password := "a#b/c?d@e%41 ü")
    monkeypatch.setenv("PLACE", "a/b?c=d")
    config = read(tmp_path, SITE.replace(SECRET, "${PASSWORD}").replace("live", "${PLACE}"))
    parts = urlsplit(config.cameras["gate"].stream.get_secret_value())
    assert (unquote(parts.password), parts.hostname, parts.path, parts.query) == (
        password,
        "127.0.0.1",
        "/a/b",
        "c=d",
    )
    assert "%41" not in repr(config) and "admin" not in repr(config)


@given(st.text(min_size=1), st.text(min_size=1))
def test_any_name_gets_its_own_safe_key(one, other):
    key = camera_key(one)
    assert key[0].isalnum() and set(key) <= set("abcdefghijklmnopqrstuvwxyz0123456789_-")
    assert (key == camera_key(other)) == (one == other)
