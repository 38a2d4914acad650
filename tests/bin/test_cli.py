"""What every command shares when the world around it fails."""

import contextlib
import errno
import io
import logging
import os
import signal
import subprocess
import sys

import pytest

from t2t_lite.bin.cli import Command, Flag
from t2t_lite.utils import console, files

COMMAND = Command(
    "t2t-try",
    "",
    [
        Flag("local", None, "", list, is_path=True),
        Flag("anywhere", None, "", takes_urls=True),
        Flag("rate", 1.0, "", minimum=0),
    ],
)


def status_of(run, *flags):
    try:
        COMMAND.main(run, ["t2t-try", *flags])
    except SystemExit as stop:
        return stop.code
    return 0


@pytest.mark.parametrize(("number", "status"), [(signal.SIGTERM, 143), (signal.SIGINT, 130)])
def test_a_signal_unwinds_and_leaves_no_scratch_file(number, status, tmp_path, capsys):
    def run(flags):
        with files.atomic_write(tmp_path / "out") as stream:
            stream.write("half")
            assert callable(signal.getsignal(number))
            signal.raise_signal(number)

    assert status_of(run) == status
    assert not os.listdir(tmp_path) and capsys.readouterr().err == "Interrupted.\n"
    assert signal.getsignal(signal.SIGTERM) == signal.SIG_DFL


def test_a_second_sigterm_lets_the_tidying_finish_and_a_caught_one_keeps_its_status():
    tidied = []

    def run(flags):
        with contextlib.suppress(KeyboardInterrupt):
            try:
                signal.raise_signal(signal.SIGTERM)
            finally:
                signal.raise_signal(signal.SIGTERM)
                tidied.append(True)

    assert status_of(run) == 143 and tidied


@pytest.mark.parametrize(
    ("error", "advice"),
    [(MemoryError(), "Out of memory"), (OSError(errno.ENOSPC, "No space"), "Free some disk space")],
)
def test_running_out_is_said_plainly(error, advice, capsys):
    def run(flags):
        raise error

    assert status_of(run) == 1 and advice in capsys.readouterr().err


def test_a_url_is_passed_on_or_refused_and_nan_is_no_number(capsys):
    assert COMMAND.parse(["--anywhere=memory://out.txt"]).anywhere == "memory://out.txt"
    assert COMMAND.parse(["--local=~/a"]).local == [os.path.expanduser("~/a")]
    assert status_of(print, "--local=a", "--local=memory://out.txt") == 1
    assert "--local must be a local path" in capsys.readouterr().err
    assert status_of(print, "--rate=nan") == 1 and "--rate" in capsys.readouterr().err


@pytest.mark.parametrize("is_terminal", [False, True])
def test_messages_and_bars_outlive_their_reader(is_terminal, monkeypatch):
    class Gone(io.StringIO):
        writes = 0

        def isatty(self):
            return is_terminal

        def write(self, text):
            Gone.writes += 1
            raise OSError(errno.EIO if is_terminal else errno.EPIPE, "gone")

    monkeypatch.setattr(sys, "stderr", Gone())
    with console.messages_on_console(), console.progress("Working", 2) as update:
        logging.getLogger("t2t_lite").warning("Nobody reads this.")
        update(1)
    assert Gone.writes


SAVES_THEN_PRINTS = """
import logging, pathlib
from t2t_lite.bin.cli import Command
def run(flags):
    logging.getLogger("t2t_lite").info("Saving.")
    pathlib.Path("saved").touch()
    print("result")
Command("t2t-try", "", []).main(run)
"""


def test_closed_pipes_lose_no_work_and_a_full_stdout_is_an_error(tmp_path):
    reader, writer = os.pipe()
    os.close(reader)
    command = [sys.executable, "-c", SAVES_THEN_PRINTS]
    assert subprocess.call(command, stdout=writer, stderr=writer, cwd=tmp_path) == 141
    assert (tmp_path / "saved").exists()
    os.close(writer)
    with open("/dev/full", "w") as full:
        done = subprocess.run(command, stdout=full, stderr=subprocess.PIPE, cwd=tmp_path)
    assert done.returncode == 1 and done.stderr.endswith(b"run the command again.\n")
