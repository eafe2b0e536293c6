"""Writing a report as one page that needs nothing else. Users' text is escaped, and only our own script may run."""

from base64 import b64encode
from hashlib import sha256
from pathlib import Path

from jinja2 import Environment, PackageLoader, StrictUndefined

from gpu_warden.core.units import plural

from .columns import money, number
from .output import warn
from .report import Page

PIECES_A_WRITE = 1000


def write_page(path: Path, page: Page) -> None:
    templates = Environment(
        loader=PackageLoader("gpu_warden.cli.render"), autoescape=True, undefined=StrictUndefined, trim_blocks=True
    )
    templates.filters.update(money=money, number=number, plural=plural)
    script = templates.get_template("sorting.js").render()
    digest = b64encode(sha256(script.encode()).digest()).decode()
    stream = templates.get_template(f"{page.template}.html.j2").stream(page.values, script=script, script_digest=digest)
    stream.enable_buffering(PIECES_A_WRITE)
    stream.dump(str(path), encoding="utf-8")
    warn(f"Wrote {path}")
