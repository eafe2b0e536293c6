"""`run --resume`: making a folder exactly what it was in one round, and losing nothing that was in the way."""

import json
import os
import shutil
import stat
import tempfile
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from hashlib import sha256
from pathlib import Path
from urllib.parse import unquote

from boto3.s3.transfer import TransferConfig

from gpu_warden.core.formatting import plural, some_of
from gpu_warden.operations.refused import Refused

from ..output import warn
from .folder import HIDDEN, File, open_for_writing, scan
from .rounds import Round, Rounds, Saved, in_parallel, number_of
from .saving import Saver
from .watching import SMALL, Watch

MOST_NAMED = 20


def resume(savers: Sequence[Saver], number: int | None) -> None:
    """From the last round that is whole in all its folders, or from the one with that number."""
    places = {saver.upload.address(): saver.rounds for saver in savers}
    for rounds in places.values():
        rounds.read(everything=True)
        if not rounds.whole:
            _adopt_plain_files(rounds)
    wanted = {
        address: {number_of(one) for one, it in rounds.by_id.items() if it.is_whole or number_of(one) == number}
        for address, rounds in places.items()
    }
    complete = [
        {
            round_id
            for round_id, one in saver.rounds.by_id.items()
            if all(
                number_of(round_id) in wanted[other]
                for other in (saver.upload.address(), *one.others)
                if other in wanted
            )
        }
        for saver in savers
    ]
    numbers = sorted({number_of(one) for ids in complete for one in ids})
    if number is not None and number not in numbers:
        raise Refused(f"There is no round {number}. These are saved: {', '.join(map(str, numbers)) or 'none'}.")
    is_left_whole = number is None and all(map(_was_left_whole, savers))
    taken = {
        saver: _resume_one(saver, ids, number, is_left_whole=is_left_whole)
        for saver, ids in zip(savers, complete, strict=True)
    }
    if number is not None:  # or a crash would bring back the round that was passed over
        _make_newest({saver: one for saver, one in taken.items() if one}, number)


def _make_newest(taken: Mapping[Saver, Round], number: int) -> None:
    newest = 1 + max((saver.rounds.last_number for saver in taken), default=0)
    for saver, chosen in taken.items():
        others = [one.upload.address() for one in taken if one is not saver]
        saver.began_from = saver.rounds.new_id(newest)
        saver.rounds.write(saver.began_from, chosen._replace(is_whole=True, others=others))
    warn(f"Round {number} is now round {newest}, the newest. From here on, --resume is enough.")


def _resume_one(saver: Saver, ids: Collection[str], number: int | None, *, is_left_whole: bool) -> Round | None:
    rounds, upload = saver.rounds, saver.upload
    usable = (
        round_id
        for round_id, one in rounds.by_id.items()
        if round_id in ids and (number is None or number_of(round_id) <= number)
        if not one.is_single_file or upload.source.name in one.files
    )
    saver.began_from = chosen = max(usable, default="")
    found = rounds.by_id.get(chosen)
    if not found and number is not None and rounds.whole:
        if not any(one.others for one in rounds.by_id.values()):
            raise Refused(f"{upload.address()} was saved on its own, and has no round {number}. Leave its --save out.")
        found = Round({}, is_whole=True, others=[upload.address()])  # the folder held nothing yet
    if is_left_whole:
        warn(f"{upload.source} is as its last run left it, which is newer than the save. Nothing was fetched.")
    elif found:
        _fetch(saver, found, number_of(chosen or str(number)))
    else:
        here = plural(sum(one.has_content for one in saver.watch.files.values()), "file")
        warn(
            f"Fetched 0 files: {upload.address()} has no whole save. The job starts with the {here} in {upload.source}."
        )
    if number is None and (later := max(rounds.stored.values(), default="")) > chosen:
        way = f"To go on from it anyway: --resume-from {number_of(later)}" if later in rounds.by_id else ""
        warn(f"{upload.address(f'{HIDDEN}/{later}/')} is newer, but may be half written, so it was not fetched. {way}")
    return found


def note_left_whole(saver: Saver) -> None:
    """For a run that ended between two checkpoints, with work that S3 does not have."""
    with suppress(OSError, RuntimeError):  # without a home, its files are set aside instead
        _note(saver).parent.mkdir(parents=True, exist_ok=True)
        _note(saver).write_text(json.dumps(_fingerprint(saver)))


def _was_left_whole(saver: Saver) -> bool:
    with suppress(OSError, RuntimeError, ValueError):
        (was, old_logs), (now, logs) = json.loads(_note(saver).read_text()), _fingerprint(saver)
        return was == now and all(logs.get(name, -1) >= size for name, size in old_logs.items())
    return False


def _note(saver: Saver) -> Path:
    return Path.home() / ".cache/gpu-warden" / sha256(ascii(saver.upload).encode()).hexdigest()


def _fingerprint(saver: Saver) -> tuple[str, dict[str, int]]:
    """Logs may grow between two runs, so their sizes come apart."""
    watch = Watch(saver.upload.source)
    files = {name: (one.version, one.stamp) for name, one in watch.files.items() if name not in watch.logs}
    digest = sha256(json.dumps([saver.rounds.whole[-1:], files], sort_keys=True).encode()).hexdigest()
    return digest, {name: watch.files[name].size for name in watch.logs}


def _adopt_plain_files(rounds: Rounds) -> None:
    """What an earlier release saved, or a person put there, becomes the first round."""
    upload = rounds.upload
    keys = [key for key in rounds.published if not (key.endswith("/") or key.startswith(rounds.other_saves))]
    if rounds.other_saves and not keys:
        raise Refused(f"{upload.address()} holds the saves of other runs. Give the prefix of one, or a new one.")
    ours = {(upload.key(name), one.file.modified_ns) for it in rounds.by_id.values() for name, one in it.files.items()}
    heads = zip(keys, in_parallel(rounds.head, keys), strict=True)
    found = [(key, *head) for key, head in heads if "partial" not in head[1] and (key, head[0].modified_ns) not in ours]
    single = [one for one in found if "single-file" in one[2] and one[0] == upload.key(upload.source.name)]
    round_id = rounds.new_id(0)
    files: dict[str, Saved] = {}
    sources: dict[str, str] = {}
    found = single or [one for one in found if "single-file" not in one[2]]
    for key, file, notes in sorted(found, key=lambda one: (one[1].modified_ns, "link" not in one[2])):
        # It may have got out only through a link such as `latest`, which then pointed to its real folder.
        link, target = (unquote(notes.get(one, ""), errors="backslashreplace") for one in ("link", "links-to"))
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


def _fetch(saver: Saver, chosen: Round, number: int) -> None:
    rounds, upload = saver.rounds, saver.upload
    files = chosen.files
    is_single_file = chosen.is_single_file or upload.source.is_file()
    top = upload.source.parent if is_single_file else upload.source
    if is_single_file:
        files = {name: one for name, one in files.items() if name == upload.source.name}
    for name in (*files, *(one.file.link for one in files.values())):
        if name.startswith("/") or ".." in name.split("/"):
            raise Refused(f"{upload.address(name)} would be written outside {upload.source}.")
    here = scan(upload.source, [])
    is_anything_saved = files or chosen.others
    grown = _grown_behind_links(saver, chosen)
    here = {name: one for name, one in here.items() if name not in grown}
    files = {name: one for name, one in files.items() if name not in grown}
    in_the_way = _in_the_way(top, here, files) if is_anything_saved else set()
    for link in sorted(in_the_way.intersection(chosen.linked)):
        if (top / link).is_symlink() and (top / link).is_dir():
            raise Refused(
                f"{top / link} is a link to {(top / link).resolve()}, which is not as it was in round "
                f"{number}. It may be shared, so nothing there is moved. Empty it, or remove the link."
            )
    wanted = [name for name in files if name not in here or not in_the_way.isdisjoint(_with_parents(name))]
    contents = [name for name in wanted if files[name].stored_as]
    keys = dict(zip(contents, in_parallel(lambda name: rounds.key_of(name, files[name]), contents), strict=True))
    if lost := [name for name, key in keys.items() if not key]:
        raise Refused(
            f"Round {number} lacks {some_of(lost, most=3)}: it was deleted or overwritten in S3. Give "
            f"--resume-from an earlier one, or delete {upload.address(HIDDEN)}/ to take the other files as they are."
        )
    held_open = open_for_writing() if in_the_way else set()
    streams = {name for name in in_the_way if not (top / name).is_symlink() and (top / name).resolve() in held_open}
    overwritten = open_for_writing(unless=os.O_APPEND) - open_for_writing("self") if streams else set()
    if spoiled := sorted(name for name in streams & files.keys() if (top / name).resolve() in overwritten):
        raise Refused(f"Another program would write over the saved {some_of(spoiled, most=3)}. For tee, use tee -a.")
    _set_aside(upload.source, top, moved=in_the_way - streams, copied=streams & files.keys())

    def fetch(name: str) -> None:
        path, file = top / name, files[name].file
        path.parent.mkdir(parents=True, exist_ok=True)
        if file.link:
            path.symlink_to(os.path.relpath(top / file.link, path.parent))
        elif not file.has_content:
            path.mkdir(exist_ok=True)
        else:  # into the same file, to which the shell may be sending the job's output
            with os.fdopen(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, file.mode & 0o777), "wb") as opened:
                config = TransferConfig(use_threads=file.size >= SMALL)
                rounds.s3.download_fileobj(upload.bucket, keys[name], opened, Config=config)
            os.utime(path, ns=(file.modified_ns, file.modified_ns))  # trainers find their last checkpoint by it

    warn(f"Resuming from round {number} in {upload.address()}: {plural(len(contents), 'file')} to fetch.")
    in_parallel(fetch, wanted)
    for stream in (1, 2) if streams else ():
        with suppress(OSError):
            os.lseek(stream, 0, os.SEEK_END)  # after > it would write over what was fetched
    saver.watch = Watch(upload.source)
    now_here = saver.watch.files.items()
    saver.known = {one: files[name] for name, one in now_here if name in files and _is_same(one, files[name])}


def _grown_behind_links(saver: Saver, chosen: Round) -> set[str]:
    """The logs there that are new, or begin with what was saved. They stay as they are."""
    rounds, top = saver.rounds, saver.upload.source
    links = tuple(f"{name}/" for name in chosen.linked if (top / name).is_symlink())

    def has_only_grown(name: str) -> bool:
        if not (name in chosen.files and (key := rounds.key_of(name, chosen.files[name]))):
            return True
        saved = rounds.s3.get_object(Bucket=saver.upload.bucket, Key=key)["Body"].read()
        with (top / name).open("rb") as log:
            return log.read(len(saved)) == saved

    logs = (name for name in saver.watch.logs if name.startswith(links) and saver.watch.files[name].has_content)
    return set(filter(has_only_grown, logs))


def _is_same(file: File, saved: Saved) -> bool:
    return file.version == saved.file.version and file.has_content == saved.file.has_content


def _with_parents(name: str) -> list[str]:
    """The outermost first."""
    return [*map(str, reversed(Path(name).parents[:-1])), name]


def _in_the_way(top: Path, here: Mapping[str, File], files: Mapping[str, Saved]) -> set[str]:
    """What lies behind a link to elsewhere may be other people's, so the link stands for it."""
    folders = {parent for name in files for parent in _with_parents(name)[:-1]}
    folders |= {name for name, one in files.items() if stat.S_ISDIR(one.file.mode)}
    others = {name for name, one in here.items() if not (name in files and _is_same(one, files[name]))}
    others -= {name for name in folders & others if stat.S_ISDIR(here[name].mode)}
    others |= {one for one in (folders | files.keys()) - here.keys() if _is_dead_end(top / one, one in folders)}
    return {
        next((one for one in _with_parents(name) if one not in folders or (top / one).is_symlink()), name)
        for name in others
    }


def _is_dead_end(path: Path, is_for_a_folder: bool) -> bool:
    """Such as a broken link, which no scan shows."""
    return os.path.lexists(path) and not (is_for_a_folder and path.is_dir())


def _set_aside(source: Path, top: Path, moved: Collection[str], copied: Collection[str]) -> None:
    """Beside the saved folder, where the job does not look. Failing that, inside it."""
    names = sorted([*moved, *(name for name in copied if (top / name).stat().st_size)])
    if not names:
        return
    beside = source.parent if top != source else source.resolve().parent
    if not os.access(beside, os.W_OK) or beside.stat().st_dev != top.stat().st_dev:
        beside = top / HIDDEN
        beside.mkdir(exist_ok=True)
    aside = Path(tempfile.mkdtemp(prefix=f"{source.name}.set-aside-", dir=beside))
    for name in names:
        (aside / name).parent.mkdir(parents=True, exist_ok=True)
        (shutil.move if name in moved else shutil.copy2)(top / name, aside / name)
    warn(f"What was in {top} but not in the save is now in {aside}: {some_of(names, most=MOST_NAMED)}")
