"""`restore-local`: what the document `gpu-warden-restore` does, by hand and with the caller's credentials."""

import os
import re
import sys
import time
from datetime import UTC, datetime
from pathlib import Path

from botocore.exceptions import NoCredentialsError

from gpu_warden.aws.clients import Clients
from gpu_warden.core.refused import Refused
from gpu_warden.on_host.copies.copy_notes import Note, all_notes, notes_locked
from gpu_warden.on_host.copies.s3 import S3Access, S3Object, S3Refused
from gpu_warden.on_host.copies.transfers import download
from gpu_warden.on_host.copies.unpacking import put_under
from gpu_warden.on_host.names import COPY_ENDING, NOTE_ENDING, Failure, Fault
from gpu_warden.on_host.restore import Restore, describe_kept_both, tell_logins, wanted_notes
from gpu_warden.on_host.sizes import format_bytes
from gpu_warden.on_host.system import CopyFailed

from ..accounts.connect import session
from ..input.options import Place
from ..render.output import say
from ..render.progress import Progress

_ADDRESS = re.compile(r"s3://[^/]+/(?:arn:[^:]+:ec2:(?P<region>[^:]+):)?.+")
_AS_ROOT = "Only root can read this host's copies. Run this with sudo."
MOST_LISTED = 15


def restore_by_hand(place: Place, address: str | None, to: Path | None, *, give_up: bool) -> None:
    if sys.platform != "linux":
        raise Refused("This works on Linux only, since it needs GNU tar.")
    address = address.strip() if address else None
    if address and not _ADDRESS.fullmatch(address):
        raise Refused(f'"{address}" is not an s3:// address.')
    try:
        if give_up and not any(note.address == address for note in all_notes()):
            raise Refused(f"--give-up needs the address of one of this host's copies.{_own_copies()}")
        if to:
            _under(place, address, to.resolve(), stays=not give_up)
        if give_up or not to:
            with notes_locked():
                _give_up(place, address) if give_up else _in_place(place, address)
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
    if restore.missing:
        lines = [f"{note.address} is not back: {why.message}." for note, why in restore.missing]
        raise Refused("\n".join([*lines, _advice(*restore.missing[0])]))
    if old := next((note for note in restore.gone if note.done_at), None):
        raise Refused(f"{old.address} is not back: it has expired since it was last put back, or S3 refuses it.")
    if not restore.back:
        say(f"No copy waits to be put back on this disk. To fetch one all the same, give its address.{_own_copies()}")


def _advice(note: Note, failure: Failure) -> str:
    if failure.code == Fault.NOT_MOUNTED:
        return "Format the local disk if it is blank, mount it there, and run this again."
    if all(other.address != note.address for other in all_notes()):
        return f"Check the address.{_own_copies()}"
    return "Run this again, or put it elsewhere with --to DIR. To do without it, give its address and --give-up."


def _own_copies() -> str:
    listed = [f"{note.address} ({format_bytes(note.size)})" for note in all_notes()[:MOST_LISTED]]
    return "\n".join([" This host's latest, while S3 keeps them:", *listed]) if listed else ""


def _under(place: Place, address: str | None, folder: Path, *, stays: bool) -> None:
    """The copy still waits afterwards, since its files are not where they were."""
    chosen = _note_of(place, address)
    notes = ([] if address else [note for note in all_notes() if note.waits]) or [chosen]
    with Progress(f"Unpacking under {folder}"):
        for note in notes:
            note.kept_both = []
            put_under(note, download(S3Object(_access(place, note.address), note.address), note), folder)
    for note in notes:
        _say_back(note)
    say(f"The files are under {folder}, with their whole old paths.")
    if stays and any(note.waits for note in all_notes() if note.address in {unpacked.address for unpacked in notes}):
        say("The copy still waits to be put back. To do without that, give its address and --give-up.")


def _give_up(place: Place, address: str | None) -> None:
    note = _note_of(place, address)
    note.done_at = int(time.time())
    note.is_given_up = True
    note.was_put_back = False
    note.store()
    tell_logins(booted_at=0, is_missing=bool(wanted_notes()))
    say(f"{address} will not be put back. It may now be deleted, like a copy that is back.")


def _note_of(place: Place, address: str | None) -> Note:
    """Without an address, it finds this host's latest copy."""
    if own := next((note for note in all_notes() if address in (None, note.address)), None):
        return own
    if not address:
        seen = "No copy of this host can be seen without sudo." if os.geteuid() else "This host has made no copy."
        raise Refused(f"{seen} For another host's, give the s3:// address that `gpu-warden explain` shows.")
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
    saved_at = datetime.fromtimestamp(note.saved_ns / 1e9, UTC)
    made = f", as it was on {saved_at:%a %d %b %Y %H:%M} UTC" if note.secret else ""
    say(f"Restored {note.address}{size}{made}")
    if note.kept_both:
        say(describe_kept_both([note]), "yellow")
