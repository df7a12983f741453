"""Runs each page's shell and Python blocks in order, in a folder where the demo has run.

A block that needs a download, a GPU, a cluster or a camera is marked `untested` after its language.
"""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import fastcdfg

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page):
    return re.findall(
        r"^```(sh|python|toml)\n(.*?)^```", page.read_text(encoding="utf-8"), re.MULTILINE | re.DOTALL
    )


@pytest.fixture(scope="module")
def demo(command, tmp_path_factory):
    folder = tmp_path_factory.mktemp("docs")
    command("demo", cwd=folder)
    return folder


@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page)], ids=lambda page: page.name)
def test_examples_run(page, demo, tmp_path):
    folder = shutil.copytree(demo, tmp_path / "work")
    environment = os.environ | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    program = ""
    for language, code in blocks(page):
        if language == "toml":
            (folder / code.splitlines()[0].removeprefix("# ")).write_text(code)
        elif language == "python":
            program += code
        else:
            subprocess.run(["bash", "-ec", code], cwd=folder, env=environment, check=True)
    subprocess.run([sys.executable, "-c", program], cwd=folder, check=True)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text(encoding="utf-8")):
        target = page.parent / file if file else page
        assert target.exists(), file
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(encoding="utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", text).lower().replace(" ", "-") for text in headings]


def test_the_python_reference_has_every_public_name_and_each_has_a_docstring():
    reference = (Path(__file__).parents[1] / "docs/python.md").read_text()
    assert [name for name in fastcdfg.__all__ if not re.search(rf"`(fastcdfg\.)?{name}\b", reference)] == []
    assert [name for name in fastcdfg.__all__ if not getattr(fastcdfg, name).__doc__] == []
