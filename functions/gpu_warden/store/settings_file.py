"""The settings file, as synth, the functions and the commands all read it."""

import json
import tomllib
from dataclasses import dataclass
from pathlib import Path

from gpu_warden.core.parsing import Unreadable
from gpu_warden.core.settings import Settings
from gpu_warden.core.settings.checking import parse_settings


@dataclass(frozen=True)
class SettingsFile:
    text: str
    settings: Settings

    @classmethod
    def read(cls, path: str | Path | None) -> "SettingsFile":
        try:
            text = Path(path).read_text(encoding="utf-8-sig") if path else ""
            return cls(text, parse_settings(text))
        except UnicodeDecodeError:
            raise Unreadable(f"{path}: it is not UTF-8 text, which TOML requires; save it as UTF-8") from None
        except (Unreadable, OSError) as error:
            raise Unreadable("\n".join(f"{path}: {line}" for line in str(error).splitlines())) from None

    def for_commands(self) -> str:
        """As JSON, without the comments and the `stack` section, which could outgrow an SSM parameter."""
        values = {key: value for key, value in tomllib.loads(self.text).items() if key != "stack"}
        return json.dumps(values, indent=0)  # on separate lines, since SSM gives double braces a meaning
