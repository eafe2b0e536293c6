"""Making a round of a prefix that has only plain files."""

import stat
from urllib.parse import unquote

from gpu_warden.core.refused import Refused

from .folder import HIDDEN, File
from .rounds import Round, Rounds, Saved, in_parallel


def adopt_plain_files(rounds: Rounds) -> None:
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
