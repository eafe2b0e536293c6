"""`run --resume`: choosing the round to go on from."""

import json
import stat
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from hashlib import sha256
from pathlib import Path
from urllib.parse import unquote

from gpu_warden.core.refused import Refused
from gpu_warden.core.units import plural

from ..render.output import warn
from .fetching import fetch_round
from .folder import HIDDEN, File
from .rounds import Round, Rounds, Saved, in_parallel, number_of
from .saving import Saver
from .watching import Watch


def resume(savers: Sequence[Saver], number: int | None) -> None:
    """Fetches the last round that is whole in all its folders, or the one with that number."""
    places = {saver.upload.address(): saver.rounds for saver in savers}
    for rounds in places.values():
        rounds.read(everything=True)
        if not rounds.whole:
            adopt_plain_files(rounds)
    usable = {address: _usable_numbers(rounds, number) for address, rounds in places.items()}
    complete = [_complete_rounds(saver, usable) for saver in savers]
    numbers = sorted({number_of(round_id) for ids in complete for round_id in ids})
    if number is not None and number not in numbers:
        raise Refused(f"There is no round {number}. These are saved: {', '.join(map(str, numbers)) or 'none'}.")
    is_left_whole = number is None and all(map(was_left_whole, savers))
    taken = {
        saver: _resume_one(saver, ids, number, is_left_whole=is_left_whole)
        for saver, ids in zip(savers, complete, strict=True)
    }
    if number is not None:  # or a crash would bring back the round that was passed over
        _make_newest({saver: chosen for saver, chosen in taken.items() if chosen}, number)


def _usable_numbers(rounds: Rounds, asked_for: int | None) -> set[int]:
    numbered = ((number_of(round_id), past) for round_id, past in rounds.by_id.items())
    return {number for number, past in numbered if past.is_whole or number == asked_for}


def _complete_rounds(saver: Saver, usable: Mapping[str, set[int]]) -> set[str]:
    """Returns the ids of its rounds that are usable in each of their folders, as far as this run names them."""
    complete = set()
    for round_id, past in saver.rounds.by_id.items():
        addresses = usable.keys() & {saver.upload.address(), *past.others}
        if all(number_of(round_id) in usable[address] for address in addresses):
            complete.add(round_id)
    return complete


def _make_newest(taken: Mapping[Saver, Round], number: int) -> None:
    newest = 1 + max((saver.rounds.last_number for saver in taken), default=0)
    for saver, chosen in taken.items():
        others = [other.upload.address() for other in taken if other is not saver]
        saver.began_from = saver.rounds.new_id(newest)
        saver.rounds.write(saver.began_from, chosen._replace(is_whole=True, others=others))
    warn(f"Round {number} is now round {newest}, the newest. From here on, --resume is enough.")


def _resume_one(saver: Saver, ids: Collection[str], number: int | None, *, is_left_whole: bool) -> Round | None:
    rounds, upload = saver.rounds, saver.upload
    usable = (
        round_id
        for round_id, past in rounds.by_id.items()
        if round_id in ids and (number is None or number_of(round_id) <= number)
        if not past.is_single_file or upload.source.name in past.files
    )
    saver.began_from = chosen = max(usable, default="")
    found = rounds.by_id.get(chosen)
    if not found and number is not None and rounds.whole:
        if not any(past.others for past in rounds.by_id.values()):
            raise Refused(f"{upload.address()} was saved on its own, and has no round {number}. Leave its --save out.")
        found = Round({}, is_whole=True, others=[upload.address()])  # the folder held nothing yet
    if is_left_whole:
        warn(f"{upload.source} is as its last run left it, which is newer than the save. Nothing was fetched.")
    elif found:
        fetch_round(saver, found, number_of(chosen or str(number)))
    else:
        start = f"The job starts with the {plural(saver.watch.count, 'file')} in {upload.source}."
        warn(f"Fetched 0 files: {upload.address()} has no whole save. {start}")
    if number is None and (later := max(rounds.stored.values(), default="")) > chosen:
        way = f"To go on from it anyway: --resume-from {number_of(later)}" if later in rounds.by_id else ""
        warn(f"{upload.address(f'{HIDDEN}/{later}/')} is newer, but may be half written, so it was not fetched. {way}")
    return found


def adopt_plain_files(rounds: Rounds) -> None:
    """What an earlier release saved, or a person put there, becomes the first round."""
    upload = rounds.upload
    keys = [key for key in rounds.published if not (key.endswith("/") or key.startswith(rounds.other_saves))]
    if rounds.other_saves and not keys:
        raise Refused(f"{upload.address()} holds the saves of other runs. Give the prefix of one, or a new one.")
    in_rounds = (entry for past in rounds.by_id.values() for entry in past.files.items())
    ours = {(upload.key(name), saved.file.modified_ns) for name, saved in in_rounds}
    heads = zip(keys, in_parallel(rounds.head, keys), strict=True)
    found = [(key, *head) for key, head in heads if "partial" not in head[1] and (key, head[0].modified_ns) not in ours]
    single = [entry for entry in found if "single-file" in entry[2] and entry[0] == upload.key(upload.source.name)]
    round_id = rounds.new_id(0)
    files: dict[str, Saved] = {}
    sources: dict[str, str] = {}
    found = single or [entry for entry in found if "single-file" not in entry[2]]
    for key, file, notes in sorted(found, key=lambda entry: (entry[1].modified_ns, "link" not in entry[2])):
        # It may have got out only through a link such as `latest`, which then pointed to its real folder.
        link, target = (unquote(notes.get(note, ""), errors="backslashreplace") for note in ("link", "links-to"))
        name = target + key.removeprefix(upload.key("")).removeprefix(link)
        files[name], sources[name] = Saved(file, f"{HIDDEN}/{round_id}/{name}"), key
        if link:
            files[link] = Saved(File(stat.S_IFLNK, link=target))
    for name, key in sources.items():
        if key != upload.key(name):
            rounds.copy(upload.key(files[name].stored_as), key, files[name].file)
            rounds.stored[upload.key(files[name].stored_as)] = round_id
    if files:
        rounds.write(round_id, Round(files, is_whole=True, is_single_file=bool(single)))


def note_left_whole(saver: Saver) -> None:
    """Notes on this host that the folder is whole, after a run that ended with work that S3 does not have."""
    with suppress(OSError, RuntimeError):  # without a home, its files are set aside instead
        _left_whole_note(saver).parent.mkdir(parents=True, exist_ok=True)
        _left_whole_note(saver).write_text(json.dumps(_fingerprint(saver)))


def was_left_whole(saver: Saver) -> bool:
    with suppress(OSError, RuntimeError, ValueError):
        (was, old_logs), (now, logs) = json.loads(_left_whole_note(saver).read_text()), _fingerprint(saver)
        return was == now and all(logs.get(name, -1) >= size for name, size in old_logs.items())
    return False


def _left_whole_note(saver: Saver) -> Path:
    return Path.home() / ".cache/gpu-warden" / sha256(ascii(saver.upload).encode()).hexdigest()


def _fingerprint(saver: Saver) -> tuple[str, dict[str, int]]:
    """Logs may grow between two runs, so their sizes come apart."""
    watch = Watch(saver.upload.source)
    files = {name: (file.version, file.stamp) for name, file in watch.files.items() if name not in watch.logs}
    digest = sha256(json.dumps([saver.rounds.whole[-1:], files], sort_keys=True).encode()).hexdigest()
    return digest, {name: watch.files[name].size for name in watch.logs}
