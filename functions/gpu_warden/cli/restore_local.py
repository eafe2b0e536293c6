"""`restore-local`: what the document `gpu-warden-restore` does, by hand and with the caller's credentials."""

import re
import sys
import time
from pathlib import Path

from botocore.exceptions import NoCredentialsError

from gpu_warden.aws.clients import Clients
from gpu_warden.on_host.copy_notes import Note, all_notes, notes_locked
from gpu_warden.on_host.login_notice import remove_login_notice
from gpu_warden.on_host.names import COPY_ENDING, NOTE_ENDING
from gpu_warden.on_host.restore import Restore, describe_kept_both
from gpu_warden.on_host.s3 import S3Access, S3Object, S3Refused
from gpu_warden.on_host.sizes import format_bytes
from gpu_warden.on_host.system import CopyFailed
from gpu_warden.on_host.transfers import download
from gpu_warden.on_host.unpacking import put_under
from gpu_warden.operations.refused import Refused

from .connect import session
from .options import Place
from .output import say
from .progress import Progress

_ADDRESS = re.compile(r"s3://[^/]+/(?:arn:[^:]+:ec2:(?P<region>[^:]+):)?.+")
_AS_ROOT = "Only root can read this host's copies. Run this with sudo."
MOST_OTHERS = 3


def restore_by_hand(place: Place, address: str | None, to: Path | None, *, give_up: bool) -> None:
    if sys.platform != "linux":
        raise Refused("This works on Linux only, since it needs GNU tar.")
    address = address.strip() if address else None
    if address and not _ADDRESS.fullmatch(address):
        raise Refused(f'"{address}" is not an s3:// address.')
    try:
        if to and not give_up:
            _under(place, address, to.resolve())
            return
        with notes_locked():
            _give_up(address) if give_up else _in_place(place, address)
    except PermissionError as error:
        raise Refused(f"{error.filename}: {error.strerror}. {_AS_ROOT}") from None
    except CopyFailed as why:
        raise Refused(f"It is not back: {why}.") from None


def _in_place(place: Place, address: str | None) -> None:
    chosen = _note_of(place, address)
    with Progress("Putting the local disk back") as progress:
        restore = Restore(lambda: _access(place, chosen.address), on_progress=progress.show_percent)
        restore.run(only=[chosen] if address else [])
    for note in restore.back:
        _say_back(note)
    for note in restore.expired:
        say(f"S3 no longer has {note.address}")
    if restore.missing:
        lines = [f"{note.address} is not back: {why}." for note, why in restore.missing]
        advice = "Run this again, or put it elsewhere with --to DIR. To do without it, give its address and --give-up."
        raise Refused("\n".join([*lines, advice]))
    if not restore.back:
        say("Every copy has been put back already. While S3 keeps them, these fetch one again:")
        for note in all_notes()[:MOST_OTHERS]:
            say(f"gpu-warden restore-local {note.address}")


def _under(place: Place, address: str | None, folder: Path) -> None:
    """The copy still waits afterwards, since its files are not where they were."""
    chosen = _note_of(place, address)
    waiting = [] if address else [note for note in all_notes() if not note.done_at]
    with Progress(f"Unpacking under {folder}"):
        for note in waiting or [chosen]:
            note.kept_both = []
            put_under(note, download(S3Object(_access(place, note.address), note.address), note), folder)
    for note in waiting or [chosen]:
        _say_back(note)


def _give_up(address: str | None) -> None:
    note = next((note for note in all_notes() if note.address == address), None)
    if not note:
        raise Refused("--give-up needs the address of one of this host's copies.")
    note.done_at = int(time.time())
    note.is_given_up = True
    note.store()
    if all(other.done_at for other in all_notes()):
        remove_login_notice()
    say(f"{address} will not be put back. It is deleted after the keep_saved time.")


def _note_of(place: Place, address: str | None) -> Note:
    """Without an address, this host's latest."""
    if own := next((note for note in all_notes() if address in (None, note.address)), None):
        return own
    if not address:
        where = "Run this with sudo, or give the s3:// address that `gpu-warden explain` shows."
        raise Refused(f"No copy of this host can be seen. {where}")
    if not address.endswith(COPY_ENDING):
        return Note(address=address, boot=Path(address).stem, size=0, saved_ns=0)
    try:
        return Note.from_json(S3Object(_access(place, address), address + NOTE_ENDING).call("GET").text)
    except S3Refused as why:
        who = "It has been deleted, or it needs root on its own host or an administrator's credentials: give --profile."
        raise Refused(f"The key of {address} cannot be read: {why}. {who}") from None


def _access(place: Place, address: str) -> S3Access:
    found = _ADDRESS.fullmatch(address)
    clients = Clients(session(place._replace(region=(found and found["region"]) or place.region)))
    credentials = clients.session.get_credentials()
    if not credentials:
        raise NoCredentialsError

    def keys() -> dict[str, str]:
        access_key, secret, token, *_ = credentials.get_frozen_credentials()
        return {"AccessKeyId": access_key or "", "SecretAccessKey": secret or "", "Token": token or ""}

    return S3Access(endpoint=clients.s3.meta.endpoint_url, region=clients.region, keys=keys)


def _say_back(note: Note) -> None:
    size = f" ({format_bytes(note.size)})" if note.size else ""
    say(f"Restored {note.address}{size}")
    if note.kept_both:
        say(describe_kept_both([note]), "yellow")
