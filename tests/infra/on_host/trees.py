"""A tree with all that is hard to copy, and a description of one that leaves nothing out."""

import os
import stat
import struct
from random import Random

ODD_NAMES = ("a b", "-rf", "line\nbreak", "back\\slash", "caf\udce9", "\N{SNOWMAN}", "x" * 255, "deep/" * 40 + "file")


def share_with(path, user, kind="access"):
    """As `setfacl -m u:USER:rw` does to a file of the mode 600."""
    entries = [(1, 6, -1), (2, 6, user), (4, 0, -1), (16, 6, -1), (32, 0, -1)]
    packed = struct.pack("<I", 2) + b"".join(struct.pack("<HHi", *entry) for entry in entries)
    os.setxattr(path, f"system.posix_acl_{kind}", packed)


def grow_tree(disk):
    for name in (*ODD_NAMES, "shared/.hidden", "docker/overlay2/a/diff/id_rsa"):
        (disk / name).parent.mkdir(parents=True, exist_ok=True)
        (disk / name).write_bytes(os.fsencode(name))
    (disk / "large").write_bytes(Random(1).randbytes(35 * 2**20))  # three parts
    with (disk / "sparse").open("wb") as file:
        file.write(b"x" * 4096)
        file.truncate(50 * 2**20)
    (disk / "empty").touch()
    (disk / "nothing").mkdir()
    os.mkfifo(disk / "pipe")
    os.link(disk / "model", disk / "same model")
    for name, target in {"relative": "a b", "absolute": "/etc", "dangling": "nowhere", "loop": "."}.items():
        (disk / name).symlink_to(target)
    share_with(disk / "empty", 1003)
    share_with(disk / "nothing", 1003, "default")
    os.setxattr(disk / "large", "user.origin", b"\0\xff")
    if os.geteuid() == 0:
        os.chown(disk, 1234, 1234)
        os.chown(disk / "model", 1234, 2000)
        (layer := disk / "docker/overlay2/b/diff").mkdir(parents=True)
        os.mknod(layer / "id_rsa", stat.S_IFCHR, os.makedev(0, 0))  # how a layer deletes a file of the one below
    for name, mode in {".": 0o700, "a b": 0o400, "-rf": 0o4755, "shared": 0o3777, "deep": 0o555}.items():
        (disk / name).chmod(mode)
    os.utime(disk / "large", ns=(10**18, 10**18 + 7))


def described(folder):
    def describe(path):
        found = path.lstat()
        if path.is_symlink():
            return path.readlink()
        attributes = {name: os.getxattr(path, name) for name in os.listxattr(path)}
        access = found.st_mode, found.st_uid, found.st_gid, attributes
        if not stat.S_ISREG(found.st_mode):
            return access, found.st_rdev
        has_holes = found.st_blocks * 512 < found.st_size / 2
        return access, found.st_mtime_ns, found.st_nlink, has_holes, hash(path.read_bytes())

    return {path.relative_to(folder): describe(path) for path in (folder, *folder.rglob("*"))}


def contents(folder):
    return {str(path.relative_to(folder)): path.read_text() for path in folder.rglob("*") if path.is_file()}
