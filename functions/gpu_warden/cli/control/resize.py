"""`resize` changes a host's type with the caller's own credentials."""

import typer

from gpu_warden.core.refused import Refused
from gpu_warden.core.settings import Settings
from gpu_warden.kinds.host.resize.on_request import check_resize, resize
from gpu_warden.operations.shared.find import NotFound, find_host

from ..accounts.targets import each_account, refuse_namesakes
from ..input.options import Selection
from ..render.output import say


def resize_host(selection: Selection, name: str, wanted: str, *, yes: bool) -> None:
    try:
        answers = each_account(selection, Settings(), lambda account, *_: (account, find_host(account, name)))
    except NotFound as missing:
        raise NotFound(f"{missing} Only EC2 hosts can be resized.") from None
    refuse_namesakes(name, answers.by_location)
    ((account, host),) = answers.by_location.values()
    meaning = check_resize(account, host, wanted)
    for sentence in meaning:
        say(sentence)
    if meaning and not yes and not typer.confirm("Resize it?"):
        raise Refused("Nothing was changed.")
    for sentence in resize(account, host, wanted):
        say(sentence)
