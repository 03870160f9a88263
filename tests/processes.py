"""Real processes for tests. Each is ended by its own id, with all that it started."""

import os
import shutil
import socket
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil
import pytest

ROOT = Path(__file__).parents[1]
BIN = Path(sys.executable).parent
PORTS = iter(range(21000, 32768))  # above those of Ray's workers


def program(name, *also_in):
    """The program's path, or the test is skipped."""
    folders = os.pathsep.join(map(str, [os.environ["PATH"], ROOT / ".tools/bin", *also_in]))
    return shutil.which(name, path=folders) or pytest.skip(f"{name} is not installed; .ci/run shows how to get it")


def free_port():
    """Never the same twice, and none that the kernel could give to another socket before the server binds it."""
    while True:
        with socket.socket() as probe, suppress(OSError):
            probe.bind(("127.0.0.1", port := next(PORTS)))
            return port


def until(condition, seconds=240):
    """Waits for something true and returns it. The limit is there to end a hang, not to measure."""
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.1)
    return found


def listens(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def family(pid):
    with suppress(psutil.NoSuchProcess):
        return [psutil.Process(pid), *psutil.Process(pid).children(recursive=True)]
    return []


def kill(processes):
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            process.kill()


def listening_addresses(pid):
    ours = {own.pid for own in family(pid)}
    return {own.laddr.ip for own in psutil.net_connections("tcp") if own.pid in ours and own.status == "LISTEN"}


@contextmanager
def running(words, log, port=None, **options):
    """A process that writes to `log`. Given a `port`, it is ready when that answers."""
    with log.open("a") as file:
        process = subprocess.Popen(list(map(str, words)), **{"stdout": file, "stderr": file, "text": True} | options)
    try:
        if port:
            until(lambda: listens(port) or process.poll() is not None)
            assert process.poll() is None, log.read_text()
        yield process
    finally:
        kill(family(process.pid))
        process.wait()


def sets(overrides):
    return [word for name, value in overrides.items() for word in ("--set", f"{name}={value}")]
