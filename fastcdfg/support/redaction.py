"""Naming a camera's address, or what was meant as one, without its secrets."""

import os
import re

from fastcdfg.errors import InputError

_MISTYPED = re.compile(
    r"""\b(?:rt[sm]ps?|https?)(?:[:;.]+\s*[/\\]|//|:)  # a scheme with the wrong punctuation
    | ^[^\s/\\:]+:(?![/\\]).*@\S                       # no scheme, but a user and a password
    | /[^/:]*:.*@                                      # a user and a password after any slash
    | [?&/_;](?:pass\w*|pwd?|token|key|auth)=          # a secret in the path or the query
    """,
    re.IGNORECASE | re.DOTALL | re.VERBOSE,
)


def may_be_address(text: str) -> bool:
    """Whether this is an address, or was meant as one, and so must not be shown whole."""
    return "://" in text or _MISTYPED.search(text) is not None


def refuse_address(path: str | os.PathLike[str]) -> None:
    """Call this where a file is due, since the system's own error would repeat a misplaced address whole."""
    if may_be_address(text := os.fspath(path)) and not os.path.exists(text):  # noqa: PTH110 (it never raises)
        raise InputError(f"{without_secrets(text)}: no such file or folder, and an address cannot stand here")


def without_secrets(text: str) -> str:
    """An address cut down to its scheme and host, since cameras also take passwords in the path or query."""
    if not may_be_address(text):
        return text
    start = re.match(
        r"[\s\"']*[a-z0-9+]*(?:[:;.]*[/\\]{2,}|:/(?=.*:.*@)|(?<=tp|sp|ps|mp):/)", text, re.IGNORECASE
    )
    scheme = start[0] if start else ""
    before, _, after = text[len(scheme) :].rpartition("@")
    # An @ after a slash may lie in a password at either end, so nothing on either side can be trusted.
    host = "" if re.search("[/?#]", before) else re.split(r"[/\\?#;&]", after)[0]
    # Where the @ was left out, the password stands in the place of the port.
    return scheme + (host if re.fullmatch(r"([\w.-]+|\[[\w:.%]+\])(:\d{1,5})?", host) else "...")
