"""Real programs that tests start, and end again."""

import os
import secrets
import shutil
import signal
import socket
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import pytest

TOOLS = Path(__file__).parents[1] / ".tools"
BIN = Path(sys.executable).parent


def needed(program):
    """Its path. CI has every program, so only elsewhere is a test skipped for lack of one."""
    found = shutil.which(program) or shutil.which(program, path="/usr/sbin")
    if not found:
        (pytest.fail if os.environ.get("HAS_EVERY_PROGRAM") else pytest.skip)(f"It needs {program}.")
    return found


def until(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.1)
    return result


def free_port():
    """It lies below the ports that the system hands out, so no other socket gets it before its program starts."""
    while True:
        port = secrets.choice(range(11_000, 32_000))
        with suppress(OSError), socket.create_server(("127.0.0.1", port)):
            return port


def is_listening(port):
    with socket.socket() as client:
        return client.connect_ex(("127.0.0.1", port)) == 0


@contextmanager
def running(command, **options):
    quiet = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.DEVNULL)
    with subprocess.Popen(command, start_new_session=True, **(quiet | options)) as process:
        try:
            yield process
        finally:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)


@contextmanager
def emulator(folder, port, variables):
    """ministack. It also hands the variables to the functions that it runs."""
    own = {
        "BIND_HOST": "127.0.0.1",
        "GATEWAY_PORT": str(port),
        "SFTP_ENABLED": "0",
        "IOT_MTLS_ENABLED": "0",
        "LAMBDA_EXECUTOR": "local",
        "DOCKER_HOST": f"unix://{folder}/none.sock",
    }
    command = [TOOLS / "emulator/bin/python", "-P", Path(__file__).with_name("emulator_main.py")]
    with (
        (folder / "emulator.log").open("w") as log,
        running(command, env=variables | own, stdout=log, stderr=log, cwd=folder),
    ):
        until(lambda: is_listening(port))
        yield
