"""The documents' scripts, exactly as synthesized, under sh and Python 3.7.

They run in a machine that the test lays out. It links to real terminals and processes, but only to the test's own.
"""

import json
import os
import re
import shutil
import subprocess

import pytest

from tests.programs import BIN, TOOLS, needed

LOCAL = "Amazon EC2 NVMe Instance Storage"
BOOT = "20270112T020000Z"
NEXT_BOOT = "20270113T080000Z"
as_root = pytest.mark.skipif(os.geteuid() != 0, reason="Only root can make these files.")


def script_of(step, bucket="saved"):
    """`bucket` stands in for the name that the stack chooses."""

    def text(part):
        if isinstance(part, str):
            return part
        return "".join(map(text, part["Fn::Join"][1])) if "Fn::Join" in part else bucket

    return "\n".join(map(text, step["inputs"]["runCommand"]))


class Machine:
    def __init__(self, root, template, bucket="saved"):
        self.root = root
        self.variables = {}
        self._bucket = bucket
        self._documents = {
            document["Name"]: document["Content"] for document in template.of_type("SSM::Document", "HostCheck")
        }
        for folder in ("proc/self", "dev/pts", "run/systemd/inhibit", "sys/block", "sys/dev/block", "bin"):
            (root / folder).mkdir(parents=True)
        (root / "bin/python3").symlink_to(needed(TOOLS / "old-python/bin/python3.7"))
        for program in ("tar", "openssl", "mv", "chmod", "cat"):
            (root / "bin" / program).symlink_to(needed(program))
        self.write("proc/uptime", "9999999.0 0")

    def write(self, path, text):
        (self.root / path).parent.mkdir(parents=True, exist_ok=True)
        (self.root / path).write_text(text)
        return self.root / path

    def show(self, path):
        """A real terminal, or a real process's folder in /proc."""
        (self.root / path.lstrip("/")).symlink_to(path)

    def disk(self, name, model=LOCAL):
        self.write(f"sys/block/{name}/device/model", model)
        return self.root / "sys/block" / name

    def mount(self, folder, device, numbers="259:1", part="/"):
        folder.mkdir(parents=True, exist_ok=True)
        if not (link := self.root / "sys/dev/block" / numbers).exists():
            link.symlink_to(device)
        with (self.root / "proc/self/mountinfo").open("a") as table:
            print(
                f"30 1 {numbers} {part}", str(folder).replace(" ", r"\040"), "rw shared:1 - ext4 /dev/x rw", file=table
            )
        return folder

    def format(self, uuid):
        """nvme1n1 gets a new filesystem, as udev shows it."""
        self.write("sys/block/nvme1n1/dev", "259:1")
        self.write("run/udev/data/b259:1", f"E:ID_FS_UUID={uuid}")
        shutil.rmtree(self.root / "dev/disk", ignore_errors=True)
        self.write(f"dev/disk/by-uuid/{uuid}", "")

    def run(self, document, **given):
        """As Run Command does: it checks each parameter, and pastes it in."""
        content = self._documents[f"gpu-warden-{document}"]
        script = script_of(content["mainSteps"][0], self._bucket)
        for key, parameter in content["parameters"].items():
            value = str(given.get(key, parameter.get("default")))
            assert re.search(parameter["allowedPattern"], value)
            script = script.replace(f"{{{{ {key} }}}}", value)
        done = self.shell(script)
        assert (done.stderr, len(done.stdout) < 2500) == ("", True)
        self.printed = done.stdout
        answer = json.loads(done.stdout)
        assert done.returncode == (document == "restore" and bool(answer.get("error")))
        return answer

    def shell(self, script):
        assert "{{" not in script
        ours = {key: value for key, value in os.environ.items() if key.startswith(("AWS_E", "no_proxy"))}
        variables = ours | self.variables | {"GPU_WARDEN_ROOT": str(self.root), "PATH": str(self.root / "bin")}
        command = ["/bin/sh", self.write("script.sh", script)]
        return subprocess.run(command, env=variables, capture_output=True, text=True)

    def check(self, **given):
        return self.run("check", **given)

    def save(self, boot=BOOT):
        """Without /proc/stat, the check has no load to wait for. So it is there only when it is needed."""
        counters = self.write("proc/stat", "cpu  100 0 0")
        answer = self.run("save", name=boot)
        counters.unlink()
        return answer

    def restore(self, **given):
        return self.run("restore", **given)

    def by_hand(self, *arguments):
        variables = os.environ | {"GPU_WARDEN_ROOT": str(self.root)}
        command = [BIN / "gpu-warden", "restore-local", *arguments]
        return subprocess.run(command, env=variables, capture_output=True, text=True)

    def login(self):
        """What a person who logs in is told."""
        script = self.root / "etc/profile.d/gpu-warden.sh"
        return self.shell(f". {script}").stderr if script.exists() else ""


def erase(folder):
    """As a stop does, and the next boot's mount."""
    subprocess.run(["chmod", "-R", "u+w", folder], check=True)
    shutil.rmtree(folder)
    folder.mkdir()


def stored(on_ec2):
    return [item["Key"] for item in on_ec2.s3.list_objects_v2(Bucket="saved").get("Contents", [])]
