"""Counts and shares as people type them."""

import re

from gpu_warden.core.parsing import Unreadable

_SCALES = {
    "": 1.0,
    **dict.fromkeys(("k", "thousand"), 1e3),
    **dict.fromkeys(("m", "million"), 1e6),
    **dict.fromkeys(("b", "bn", "g", "billion"), 1e9),
    **dict.fromkeys(("t", "trillion"), 1e12),
}
_AMOUNT = re.compile(r"([0-9]*\.?[0-9]+(?:e\+?[0-9]{1,2})?)\s*([a-z]*)")
_GROUPED = re.compile(r"[1-9][0-9]{0,2}([,_ ][0-9]{3})+(?![0-9])")


def parse_amount(text: str, *, least: float, most: float, unit: str = "") -> float:
    """Such as 7B, 1.5 million or 20,000. `unit` is a pattern for a word that may follow."""
    text = re.sub(rf"\s*({unit})$", "", text.strip().lower())
    if grouped := _GROUPED.match(text):
        text = re.sub(r"\D", "", grouped[0]) + text[grouped.end() :]
    match = _AMOUNT.fullmatch(text.replace(",", "."))
    if not match:
        raise Unreadable("it is not a number above zero")
    if match[2] not in _SCALES:
        raise Unreadable(f'it is not a number, because of the "{match[2]}"')
    amount = float(match[1]) * _SCALES[match[2]]
    if not least <= amount <= most:
        raise Unreadable(f"it is {amount:,g}, but must be between {least:,g} and {most:,.0f}".replace("e+", "e"))
    return amount


def parse_share(text: str) -> float:
    """60%, 60 and 0.6 are the same. Without the sign, a number up to 1 is a share."""
    number = parse_amount(text, least=0.01, most=100, unit="%|percent")
    is_percent = number > 1 or text.strip().lower().endswith(("%", "percent"))
    return number / 100 if is_percent else number
