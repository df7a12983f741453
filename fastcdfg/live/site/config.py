"""A site's TOML file, checked whole before anything starts. No error repeats a value, which may be secret."""

import difflib
import hashlib
import ipaddress
import os
import re
import tomllib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Any, Self
from urllib.parse import quote, urlsplit

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    SecretStr,
    ValidationError,
    ValidationInfo,
    field_validator,
    model_validator,
)

from fastcdfg.detector.calibration import MAX_FALSE_ALARM_RATE
from fastcdfg.detector.cues.base import STILL_SECONDS
from fastcdfg.errors import InputError
from fastcdfg.live.site.messages import MessageType
from fastcdfg.support.files import StrPath
from fastcdfg.support.redaction import refuse_address
from fastcdfg.video.address import is_live

MAX_CONFIG_BYTES = 1 << 20
MIN_TOKEN_CHARACTERS = 16  # Guesses are not throttled, so a token must be too long to guess.

_VARIABLE = re.compile(r"\$\{(\w+)\}")
_USER_AND_PASSWORD = re.compile(r"\w+://[^/?#]*@")
_PLAIN_NAME = re.compile(r"[a-z0-9][a-z0-9_-]{0,39}")


def camera_key(name: str) -> str:
    """What stands for a camera in folders, topics and links, where its name may not be safe."""
    if _PLAIN_NAME.fullmatch(name):
        return name
    words = "-".join(re.findall("[a-z0-9]+", name.lower()))[:32] or "camera"
    return f"{words}-{hashlib.sha256(name.encode()).hexdigest()[:8]}"


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def _expand(value: Any) -> Any:
    """Fill in `${NAME}`. Within an address's user and password, the value is taken letter for letter."""
    if not isinstance(value, str):
        return value
    login = _USER_AND_PASSWORD.match(value)

    def lookup(variable: re.Match[str]) -> str:
        if variable[1] not in os.environ:
            raise ValueError(f"the environment variable {variable[1]} is not set")
        text = os.environ[variable[1]]
        return quote(os.fsencode(text), safe=":") if login and variable.end() < login.end() else text

    return _VARIABLE.sub(lookup, value)


def _path(value: Any, info: ValidationInfo) -> Path:
    if not isinstance(value, str | os.PathLike) or not os.fspath(value) or "\0" in os.fspath(value):
        raise ValueError("should be a path, in quotes")
    return Path(info.context or ".", _expand(os.fspath(value))).absolute()


def _existing_file(path: Path) -> Path:
    if not os.path.isfile(path):  # noqa: PTH113  (Path.is_file raises on a name that is too long.)
        raise ValueError("there is no such file; paths are relative to the config")
    return path


def _check_url(url: str, *schemes: str) -> None:
    try:
        parts = urlsplit(url)
        is_sound = parts.scheme in schemes and bool(parts.hostname) and parts.port != 0
        # A / or ? in a password ends the host early, and would have part of the password shown as one.
        is_cut = "@" in parts.path + parts.query and re.fullmatch(
            r"(?!localhost:)[^.\[]*:[^.]*", parts.netloc
        )
        is_sound = is_sound and not is_cut and not parts.fragment and bool(re.fullmatch("[!-~]+", url))
    except ValueError:
        is_sound = False
    if not is_sound:
        raise ValueError(
            f"should be {' or '.join(f'{scheme}://HOST' for scheme in schemes)}, in ASCII and without "
            "spaces; give a password that holds #, / or ? as ${NAME}, and write @ after the host as %40"
        )


_Text = Annotated[str, BeforeValidator(_expand)]
_Secret = Annotated[SecretStr, BeforeValidator(_expand), Field(strict=False)]
_Path = Annotated[Path, BeforeValidator(_path)]
_File = Annotated[_Path, AfterValidator(_existing_file)]
_Positive = Annotated[float, Field(gt=0, le=1e6)]
_Topic = Annotated[_Text, Field(pattern=r"^[A-Za-z0-9_-]+(/[A-Za-z0-9_-]+)*$", max_length=200)]


class _Table(BaseModel):
    model_config = ConfigDict(strict=True, frozen=True, hide_input_in_errors=True)

    @model_validator(mode="before")
    @classmethod
    def _refuse_unknown_keys(cls, table: Any) -> Any:
        for key in table if isinstance(table, dict) else ():
            if key not in cls.model_fields:
                near = difflib.get_close_matches(str(key), cls.model_fields, 1)
                hint = f"did you mean {near[0]}?" if near else f"the keys are {', '.join(cls.model_fields)}"
                raise ValueError(f"unknown key {key!r}; {hint}")
        return table


class CameraConfig(_Table):
    stream: _Secret
    model: _File | None = None
    refit: bool = True
    zones: _File | None = None
    certificate: _File | None = None
    fps: _Positive | None = None
    force_fps: _Positive | None = None
    false_alarm_rate: Annotated[float, Field(gt=0, le=MAX_FALSE_ALARM_RATE)] | None = None
    still: Annotated[float, Field(gt=0, le=3600)] = STILL_SECONDS
    learn_minutes: Annotated[float, Field(gt=0, le=60)] = 5

    @field_validator("stream")
    @classmethod
    def _locate(cls, stream: SecretStr, info: ValidationInfo) -> SecretStr:
        text = stream.get_secret_value()
        if is_live(text):
            return stream
        path = Path(info.context or ".", text).absolute()
        if not os.path.isfile(path):  # noqa: PTH113
            raise ValueError(
                "it is neither an address, such as rtsp://HOST/PATH, nor a video file that exists"
            )
        return SecretStr(str(path))

    @property
    def is_file(self) -> bool:
        return not is_live(self.stream.get_secret_value())


class WebhookConfig(_Table):
    url: _Secret
    headers: dict[str, _Secret] = {}
    types: Annotated[list[MessageType], Field(min_length=1)] | None = None

    @field_validator("url")
    @classmethod
    def _check_url(cls, url: SecretStr) -> SecretStr:
        _check_url(url.get_secret_value(), "http", "https")
        return url

    @field_validator("headers")
    @classmethod
    def _check_headers(cls, headers: dict[str, SecretStr]) -> dict[str, SecretStr]:
        for name, value in headers.items():
            if not re.fullmatch("[A-Za-z0-9_-]+", name) or not re.fullmatch(
                "[ -~]*", value.get_secret_value()
            ):
                raise ValueError("a header's name and value must each be one line of ASCII")
        return headers


class MqttConfig(_Table):
    url: _Secret
    topic: _Topic = "fastcdfg"
    discovery_prefix: _Topic = "homeassistant"
    certificate: _File | None = None

    @field_validator("url")
    @classmethod
    def _check_url(cls, url: SecretStr) -> SecretStr:
        _check_url(url.get_secret_value(), "mqtt", "mqtts")
        if urlsplit(url.get_secret_value())[2:4] not in (("", ""), ("/", "")):
            raise ValueError("should end after the host and port; set mqtt.topic to choose the topics")
        return url

    @model_validator(mode="after")
    def _check_certificate(self) -> Self:
        if self.certificate and urlsplit(self.url.get_secret_value()).scheme != "mqtts":
            raise ValueError("mqtt.certificate needs a url that begins with mqtts://")
        return self


class WebConfig(_Table):
    listen: _Text = "127.0.0.1:8700"
    token: _Secret | None = None
    url: _Text | None = None

    @field_validator("listen")
    @classmethod
    def _check_listen(cls, listen: str) -> str:
        found = re.fullmatch(r"(?:[\w.-]+|\[[0-9a-fA-F:]+\]):([0-9]{1,5})", listen)
        if not found or int(found[1]) > 65535:
            raise ValueError("should be HOST:PORT, such as 127.0.0.1:8700")
        return listen

    @field_validator("token")
    @classmethod
    def _check_token(cls, token: SecretStr | None) -> SecretStr | None:
        if token is not None and not re.fullmatch(
            f"[!-~]{{{MIN_TOKEN_CHARACTERS},}}", token.get_secret_value()
        ):
            raise ValueError(f"should be at least {MIN_TOKEN_CHARACTERS} ASCII characters, without spaces")
        return token

    @field_validator("url")
    @classmethod
    def _check_url(cls, url: str | None) -> str | None:
        if url is not None:
            _check_url(url, "http", "https")
            if "@" in url or urlsplit(url)[2:4] not in (("", ""), ("/", "")):
                raise ValueError("should hold only a scheme, a host and a port")
        return url and url.rstrip("/")

    @model_validator(mode="after")
    def _require_token(self) -> Self:
        hosts = [self.host, *([urlsplit(self.url).hostname or ""] if self.url else [])]
        if self.token is None and not all(map(is_loopback, hosts)):
            raise ValueError("web.token is needed, as web.listen or web.url is not on loopback")
        return self

    @property
    def host(self) -> str:
        return self.listen.rpartition(":")[0].strip("[]")

    @property
    def port(self) -> int:
        return int(self.listen.rpartition(":")[2])


class SiteConfig(_Table):
    data: _Path
    cameras: Annotated[dict[str, CameraConfig], Field(min_length=1, max_length=256)]
    keep_gb: _Positive = 2
    heartbeat_seconds: Annotated[float, Field(ge=0.1, le=86400)] = 60
    webhooks: list[WebhookConfig] = []
    mqtt: MqttConfig | None = None
    web: WebConfig | None = None

    @field_validator("cameras")
    @classmethod
    def _check_names(cls, cameras: dict[str, CameraConfig]) -> dict[str, CameraConfig]:
        if not all(name.strip() and name.isprintable() and len(name) <= 100 for name in cameras):
            raise ValueError("a camera's name must be 1 to 100 printable characters")
        if len(set(map(camera_key, cameras))) < len(cameras):
            raise ValueError("two cameras would share a folder; rename one")
        return cameras


def key_name(*parts: str | int) -> str:
    """A key as TOML spells it, such as `cameras.gate.stream`. Webhooks count from 1."""
    spelled = [
        f"[{part + 1}]"
        if isinstance(part, int)
        else "." + (part if re.fullmatch(r"[\w-]+", part) else repr(part))
        for part in parts
    ]
    return "".join(spelled).removeprefix(".")


@contextmanager
def naming_key(*parts: str) -> Iterator[None]:
    """An error in opening what a key names begins with that key."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{key_name(*parts)}: {error}") from None


_CAUSES = {
    "missing": "is needed",
    "float_type": "should be a number, without quotes or a unit",
    "bool_type": "should be true or false, without quotes",
    "string_type": "should be text, in quotes",
    "too_short": "should not be empty",
    "model_type": "should be a table",
    "dict_type": "should be a table",
    "list_type": "should be a list; each webhook begins with [[webhooks]]",
    "string_pattern_mismatch": "should be letters, digits, - and _, with / between levels",
}


def read_config(config: StrPath | Mapping[str, Any]) -> SiteConfig:
    """From a file, whose paths are relative to it, or from the same tables as a mapping."""
    name, folder = "config", Path()
    if not isinstance(config, Mapping):
        refuse_address(config)
        name, folder = os.fspath(config), Path(config).parent
        with Path(config).open("rb") as file:
            content = file.read(MAX_CONFIG_BYTES + 1)
        if len(content) > MAX_CONFIG_BYTES:
            raise InputError(f"{name}: larger than the limit of 1 MiB")
        try:
            config = tomllib.loads(content.decode("utf-8-sig"))
        except UnicodeDecodeError:
            raise InputError(f"{name}: save it as UTF-8") from None
        except (ValueError, RecursionError) as error:
            is_typeset = re.search("[\u00a0\u2018\u2019\u201c\u201d]", content.decode())
            hint = "; retype its curly quotes and non-breaking spaces" if is_typeset else ""
            raise InputError(f"{name}: not valid TOML ({error}){hint}") from None
    try:
        return SiteConfig.model_validate(dict(config), context=folder)
    except ValidationError as errors:
        first = errors.errors()[0]
        cause = _CAUSES.get(first["type"]) or re.sub("^(Value error,|Input) ", "", first["msg"])
        raise InputError(": ".join(filter(None, [name, key_name(*first["loc"]), cause]))) from None
