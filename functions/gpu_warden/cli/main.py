"""The `gpu-warden` program, and its `--help`."""

import sys
from typing import Annotated, Any

from typer import Exit, Option, Typer
from typer.core import TyperGroup
from typer.main import get_group

from gpu_warden import __version__

from .control.commands import commands as control
from .find_waste.commands import commands as find_waste
from .host.commands import commands as host
from .reports.commands import commands as reports
from .set_up.commands import commands as set_up

TASKS = {
    "Find waste (read-only, nothing to deploy)": find_waste,
    "Set it up": set_up,
    "See what it does and saves": reports,
    "Prevent a stop, or undo one": control,
    "On a GPU host": host,
}
LONGEST_SUMMARY = 80


class ListedByTask(TyperGroup):
    def format_commands(self, ctx: Any, formatter: Any) -> None:
        for task, commands in TASKS.items():
            shown = {name: command for name, command in get_group(commands).commands.items() if not command.hidden}
            with formatter.section(task):
                formatter.write_dl(
                    [(name, command.get_short_help_str(LONGEST_SUMMARY)) for name, command in shown.items()]
                )


app = Typer(
    cls=ListedByTask,
    help="Stops idle GPUs on AWS without destroying work, and shows what it saved.",
    epilog="For a command's options: gpu-warden COMMAND --help",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
)
for commands in TASKS.values():
    app.add_typer(commands)


def main() -> None:
    try:
        app()
    except Exception as error:
        from .render.errors import complain

        sys.exit(complain(error))


def _print_version(asked: bool) -> None:
    if asked:
        print(__version__)
        raise Exit


@app.callback()
def _root(
    _: Annotated[bool, Option("--version", callback=_print_version, help="Show the version and exit.")] = False,
) -> None:
    pass
