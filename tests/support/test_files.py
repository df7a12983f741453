import os
import stat
import subprocess
import sys

import pytest

from fastcdfg import InputError
from fastcdfg.support.files import atomic_path, check_output, write_text


def test_a_failed_write_leaves_the_old_file_and_nothing_else(tmp_path):
    write_text(tmp_path / "out", "old")
    with pytest.raises(KeyboardInterrupt), atomic_path(tmp_path / "out") as scratch:
        scratch.write_text("half")
        raise KeyboardInterrupt
    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [("out", "old")]


def test_a_link_is_followed_and_a_private_file_stays_private(tmp_path):
    real, link = tmp_path / "real.csv", tmp_path / "latest.csv"
    real.touch(0o600)
    link.symlink_to(real)
    write_text(link, "new")
    assert (link.is_symlink(), real.read_text(), stat.S_IMODE(real.stat().st_mode)) == (True, "new", 0o600)


def test_a_pipe_is_not_replaced(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    with pytest.raises(InputError, match="not a device or a stream"):
        write_text(tmp_path / "pipe", "text")
    assert (tmp_path / "pipe").is_fifo()


def test_an_open_descriptor_is_refused_even_if_it_leads_to_a_file(tmp_path):
    with (tmp_path / "log").open("w") as log:
        for name in f"/dev/fd/{log.fileno()}", "-":
            with pytest.raises(InputError, match="not a device or a stream"):
                check_output(name)


def test_an_input_is_known_by_any_of_its_names(tmp_path):
    (tmp_path / "input").touch()
    (tmp_path / "soft").symlink_to("input")
    (tmp_path / "hard").hardlink_to(tmp_path / "input")
    for name in "input", "soft", "hard":
        with pytest.raises(InputError, match="overwrite an input"):
            check_output(tmp_path / name, [None, tmp_path / "input"])


WRITER = """
import sys
from fastcdfg.support.files import atomic_path
with atomic_path(sys.argv[1]) as scratch:
    scratch.write_text("half")
    print(flush=True)
    sys.stdin.read()
"""


def test_a_killed_writers_file_is_removed_and_a_running_writers_is_not(tmp_path):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    killed, running = (subprocess.Popen([sys.executable, "-c", WRITER, tmp_path / n], **pipes) for n in "ab")
    assert killed.stdout.readline() and running.stdout.readline()
    killed.kill()
    killed.communicate()
    write_text(tmp_path / "c", "whole")
    running.communicate()
    assert sorted(path.name for path in tmp_path.iterdir()) == ["b", "c"]
