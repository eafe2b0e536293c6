"""The Run Command documents that ask a host, copy its local disk, and put that back."""

import shlex
from typing import Any

from constructs import Construct

from gpu_warden.aws.names import CHECK_DOCUMENT, RESTORE_DOCUMENT, SAVE_DOCUMENT
from gpu_warden.core.settings.host_check import HostCheck
from gpu_warden.core.units import SECOND
from gpu_warden.kinds.host.disk.rules.saving import LONGEST_TRANSFER

from .copies import Copies
from .host_scripts import add_document, shell_lines

CHECK_SECONDS = 60


class HostDocuments(Construct):
    """Run Command pastes parameters into the script, so each may hold only digits. All else is fixed here."""

    def __init__(self, scope: Construct, settings: HostCheck) -> None:
        super().__init__(scope, "HostCheck")
        self.copies = Copies(self, settings)  # also with the check off, since earlier copies may still wait there
        if not settings.enabled:
            return
        skip = [shlex.quote(f"--skip={name}") for name in settings.save_skip]
        self._document(
            CHECK_DOCUMENT,
            description="Asks whether anybody is using this host. It changes none of its users' files.",
            parameters={
                "gpuPercent": _parameter("GPU use from this percentage on is work", r"[0-9]{1,3}", default="5"),
                "deadline": _parameter("Warn terminals of a stop at this Unix time", r"[0-9]{1,10}", default="0"),
                "copied": _parameter("1: tell them that the local disk is in S3", r"[0-9]{1}", default="0"),
            },
            lines=shell_lines(
                "check", ["--gpu-percent '{{ gpuPercent }}' --deadline '{{ deadline }}' --copied '{{ copied }}'", *skip]
            ),
            seconds=CHECK_SECONDS,
        )
        where = f"--bucket {self.copies.bucket_name} --keep-seconds {settings.keep_saved // SECOND}"
        self._document(
            SAVE_DOCUMENT,
            description="Copies this host's instance store to S3.",
            parameters={
                "name": _parameter("The time at which the host was started", r"[0-9]{8}T[0-9]{6}Z"),
                "cpuPercent": _parameter("Others' use of this much of a core is work", r"[0-9]{1,6}", default="75"),
            },
            lines=shell_lines("save", [where, "--name '{{ name }}' --cpu-percent '{{ cpuPercent }}'", *skip]),
            seconds=LONGEST_TRANSFER // SECOND,
        )
        self._document(
            RESTORE_DOCUMENT,
            description="Puts the copies of this host's instance store back. It replaces no file.",
            parameters={
                "bootedAt": _parameter("The Unix time at which the host was started", r"[0-9]{1,10}", default="0"),
                "wanted": _parameter("The copies that the stack waits for", r"[0-9,]{1,999}", default="0"),
                "onlyProgress": _parameter("1: only say how far that has come", r"[0-9]{1}", default="0"),
            },
            lines=shell_lines(
                "restore", ["--booted-at '{{ bootedAt }}' --wanted '{{ wanted }}' --only-progress '{{ onlyProgress }}'"]
            ),
            seconds=LONGEST_TRANSFER // SECOND,
        )

    def _document(
        self, name: str, *, description: str, parameters: dict[str, Any], lines: list[str], seconds: int
    ) -> None:
        inputs = {"runCommand": lines, "timeoutSeconds": str(seconds)}
        step = {"name": "run", "action": "aws:runShellScript", "inputs": inputs}
        content = {"description": description, "parameters": parameters, "mainSteps": [step]}
        add_document(self, name.rpartition("-")[2].title(), content, name)


def _parameter(description: str, pattern: str, **more: str) -> dict[str, str]:
    return {"type": "String", "description": description, "allowedPattern": f"^{pattern}$", **more}
