"""Making a folder exactly what it was in one round, and losing nothing that was in the way."""

import os
import shutil
import stat
import tempfile
from collections.abc import Collection, Mapping
from contextlib import suppress
from pathlib import Path

from boto3.s3.transfer import TransferConfig

from gpu_warden.core.refused import Refused
from gpu_warden.core.units import plural, some_of

from ..render.output import warn
from .folder import HIDDEN, File, open_for_writing, scan
from .rounds import Round, Saved, in_parallel
from .saving import Saver
from .watching import SMALL, Watch

MOST_NAMED = 20


def fetch_round(saver: Saver, chosen: Round, number: int) -> None:
    rounds, upload = saver.rounds, saver.upload
    files = chosen.files
    is_single_file = chosen.is_single_file or upload.source.is_file()
    top = upload.source.parent if is_single_file else upload.source
    if is_single_file:
        files = {name: saved for name, saved in files.items() if name == upload.source.name}
    for name in (*files, *(saved.file.link for saved in files.values())):
        if name.startswith("/") or ".." in name.split("/"):
            raise Refused(f"{upload.address(name)} would be written outside {upload.source}.")
    here = scan(upload.source, [])
    is_anything_saved = files or chosen.others
    grown = _grown_behind_links(saver, chosen)
    here = {name: file for name, file in here.items() if name not in grown}
    files = {name: saved for name, saved in files.items() if name not in grown}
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
    saver.known = {file: files[name] for name, file in now_here if name in files and _is_same(file, files[name])}


def _grown_behind_links(saver: Saver, chosen: Round) -> set[str]:
    """Finds the logs in linked folders that are new, or begin with what was saved. They stay as they are."""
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
    """Lists the name's folders, the outermost first, and then the name."""
    return [*map(str, reversed(Path(name).parents[:-1])), name]


def _in_the_way(top: Path, here: Mapping[str, File], files: Mapping[str, Saved]) -> set[str]:
    """What lies behind a link to elsewhere may be other people's, so the link stands for it."""
    folders = {parent for name in files for parent in _with_parents(name)[:-1]}
    folders |= {name for name, saved in files.items() if stat.S_ISDIR(saved.file.mode)}
    others = {name for name, file in here.items() if not (name in files and _is_same(file, files[name]))}
    others -= {name for name in folders & others if stat.S_ISDIR(here[name].mode)}
    others |= {name for name in (folders | files.keys()) - here.keys() if _is_dead_end(top / name, name in folders)}
    return {
        next((step for step in _with_parents(name) if step not in folders or (top / step).is_symlink()), name)
        for name in others
    }


def _is_dead_end(path: Path, is_for_a_folder: bool) -> bool:
    """Whether something that no scan shows is in the way, such as a broken link."""
    return os.path.lexists(path) and not (is_for_a_folder and path.is_dir())


def _set_aside(source: Path, top: Path, moved: Collection[str], copied: Collection[str]) -> None:
    """Puts these files beside the saved folder, where the job does not look, or failing that inside it."""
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
