"""The one way in which sending fails. It is apart from the client, which takes a while to import."""

_THIS_MESSAGE_ONLY = ("invalid_blocks", "invalid_payload", "msg_blocks_too_long", "msg_too_long", "no_text")


class Undelivered(Exception):
    @property
    def outage(self) -> bool:
        """Whether other messages would fail too."""
        return not any(code in str(self) for code in _THIS_MESSAGE_ONLY)

    @property
    def was_answered(self) -> bool:
        """Slack was reached, and said no."""
        return str(self).startswith("Slack answered")
