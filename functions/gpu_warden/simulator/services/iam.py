"""An account's alias."""

from .base import Json


class Iam:
    def __init__(self) -> None:
        self.aliases: list[str] = []

    def list_account_aliases(self, request: Json) -> Json:
        return {"AccountAliases": self.aliases}
