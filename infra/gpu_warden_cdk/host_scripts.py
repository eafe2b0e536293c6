"""Run Command documents, and each script of `gpu_warden.on_host` as a shell command that needs no file on the host."""

import re
from collections.abc import Sequence
from importlib.resources import files
from importlib.util import resolve_name
from typing import Any

from aws_cdk import aws_ssm as ssm
from constructs import Construct

_OWN_IMPORT = re.compile(r"^from (\.[\w.]+) import (?:\([^)]*\)|.*)\n", re.MULTILINE)
_LIBRARY_IMPORT = re.compile(r"^(?:from [\w.]+ )?import [\w., ]+\n", re.MULTILINE)
_MODULE_DOCSTRING = re.compile(r'\A""".*?"""', re.DOTALL)  # left out, for room
_FUTURE = "from __future__ import annotations\n"
_END = "END_OF_GPU_WARDEN_SCRIPT"


def add_document(scope: Construct, id: str, content: dict[str, Any], name: str | None = None) -> ssm.CfnDocument:
    content = {"schemaVersion": "2.2", **content}
    return ssm.CfnDocument(scope, id, name=name, document_type="Command", content=content, update_method="NewVersion")


def shell_lines(module: str, arguments: Sequence[str]) -> list[str]:
    """`arguments` are quoted for the shell already. The script is packed into one item, for a limit of 64 KB."""
    source = "".join(_sources(f"gpu_warden.on_host.{module}", done=set()))
    imports = dict.fromkeys([_FUTURE, *_LIBRARY_IMPORT.findall(source)])  # each only once
    script = "".join([*imports, _LIBRARY_IMPORT.sub("", source), "main()\n"])
    return [f"python3 -I -B -X utf8 - {' '.join(arguments)} <<'{_END}'", re.sub(r"\n+", "\n", script), _END]


def _sources(module: str, done: set[str]) -> list[str]:
    """Returns the module's source, after those of the modules that it imports."""
    if module in done:
        return []
    done.add(module)
    package, _, name = module.rpartition(".")
    source = files(package).joinpath(f"{name}.py").read_text(encoding="utf-8")
    imported = [text for other in _OWN_IMPORT.findall(source) for text in _sources(resolve_name(other, package), done)]
    return [*imported, _OWN_IMPORT.sub("", _MODULE_DOCSTRING.sub("", source))]
