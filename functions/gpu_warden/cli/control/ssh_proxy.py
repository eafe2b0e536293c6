"""`ssh-proxy`, which ssh runs: it starts a stopped host, and then carries the connection on its standard streams."""

import os
import shlex
import shutil
import socket
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path
from threading import Thread
from typing import TypeVar

from gpu_warden.aws.account import Account
from gpu_warden.aws.clients import flags_for
from gpu_warden.clock import now
from gpu_warden.core.facts.ec2 import Host, Power
from gpu_warden.core.refused import Refused
from gpu_warden.core.settings import Settings
from gpu_warden.core.units import MINUTE, format_duration
from gpu_warden.kinds.host.resize.on_request import as_which_type
from gpu_warden.kinds.host.start.on_request import check_opted_in
from gpu_warden.operations.shared.find import find_host

from ..accounts.connect import session
from ..input.options import Place, Via
from ..render.output import warn
from .start import start_or_refuse

COOL_DOWN = 15 * MINUTE
STARTING = 10 * MINUTE
BOOTING = 10 * MINUTE
SSM_TOOLS = {"aws": "the AWS CLI", "session-manager-plugin": "the Session Manager plugin of the AWS CLI"}
Reached = TypeVar("Reached")


def connect(place: Place, name: str, port: int, via: Via) -> None:
    if via is Via.SSM:
        _check_tools()
    account = Account(Settings(), session(place))
    host = wake(account, find_host(account, name))
    if via is Via.SSM:
        _through_session_manager(account, host, port)
    else:
        _directly(host, port, via)


def wake(account: Account, host: Host) -> Host:
    if host.power is Power.RUNNING:
        return host
    check_opted_in(host)
    if host.is_down:
        _check_cool_down(account, host)
    running = start_or_refuse(account, host, STARTING)
    if borrowed := as_which_type(account, running):
        warn(f"{host.label}: {borrowed}")
    return running


def _check_cool_down(account: Account, host: Host) -> None:
    """An editor may go on trying for hours, so each refused try begins the cool-down again."""
    note = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "gpu-warden" / f"refused-{host.id}"
    refused_at = datetime.fromtimestamp(note.stat().st_mtime, UTC) if note.exists() else None
    is_recent = any(at and now() - at < COOL_DOWN for at in (host.stopped_at, refused_at))
    if not (is_recent or host.power is Power.STOPPING):
        return
    with suppress(OSError):
        note.parent.mkdir(parents=True, exist_ok=True)
        note.touch()
        os.utime(note, (time.time(), time.time()))
    raise Refused(
        f"{host.label} is stopped, and this may be an editor that reconnects by itself. "
        f"ssh starts it only after {format_duration(COOL_DOWN)} with no try. "
        f"To start it now: gpu-warden start {host.id} {shlex.join(flags_for(account.clients))}"
    )


def _check_tools() -> None:
    for tool, name in SSM_TOOLS.items():
        if not shutil.which(tool):
            raise Refused(f"`{tool}` is not in the PATH. Install {name}, or use `gpu-warden ssh-config --via direct`.")


def _through_session_manager(account: Account, host: Host, port: int) -> None:
    def check_agent() -> None:
        if account.clients.ssm.get_connection_status(Target=host.id)["Status"].lower() != "connected":
            raise OSError("its SSM Agent is not connected")

    _once_booted(host, check_agent)
    command = ["aws", "ssm", "start-session", "--target", host.id, "--document-name", "AWS-StartSSHSession"]
    command += ["--parameters", f"portNumber={port}", *flags_for(account.clients)]
    os.execvp(command[0], command)


def _directly(host: Host, port: int, via: Via) -> None:
    address = host.private_address if via is Via.PRIVATE else host.public_address or host.private_address
    if not address:
        raise Refused(f"{host.label} has no address.")
    with _once_booted(host, lambda: socket.create_connection((address, port), timeout=10)) as connection:
        connection.settimeout(None)
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        Thread(target=_carry_input, args=(connection,), daemon=True).start()
        with suppress(ConnectionError):
            while received := connection.recv(65536):
                sys.stdout.buffer.write(received)
                sys.stdout.buffer.flush()


def _carry_input(connection: socket.socket) -> None:
    with suppress(OSError):
        while typed := os.read(0, 65536):
            connection.sendall(typed)
        connection.shutdown(socket.SHUT_WR)


def _once_booted(host: Host, reach: Callable[[], Reached]) -> Reached:
    """EC2 calls a host running minutes before anything listens on it."""
    while True:
        try:
            return reach()
        except OSError as error:
            if now() > host.booted + BOOTING:
                raise Refused(f"{host.label} is running, but cannot be reached: {error}.") from None
            time.sleep(1)
