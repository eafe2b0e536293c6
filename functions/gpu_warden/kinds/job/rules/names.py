"""The name of a job's task: its own, without the times, run ids and retry counters that schedulers add."""

import re
from collections import Counter, defaultdict
from collections.abc import Sequence

_AIRFLOW_BASE = 52  # Airflow cuts a name to this before it adds a time
_ID = "#"  # these two hide the parts of a name that change. No job's name may have either
_RANDOM = "?"
_PIPELINE_STEP = re.compile(r"(pipelines)-[a-z0-9]{12}-(.+)-[A-Za-z0-9]{10}")
_METAFLOW_STEP = re.compile(
    r"(.*(?:[A-Z]\w*|flow))-(?:\d+|sfn-[\w-]+?|argo-[\w-]+?)-([A-Za-z_]\w*)-(?:\d+|t-\w+)-\d\d?"
)
_GENERATED = re.compile(
    r"""(?<![^-_])(
        [0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}
      | \d{4}-\d\d-\d\d([-T]\d\d(-\d\d){1,2}(-\d{3})?Z?)?
      | \d{6}-\d{4}(-\d{3}-[0-9a-f]{8})?
      | 20\d{6}([-_T]?\d{4,6}Z?)?
      | \d{10}(\d{3}){0,2}(-[0-9a-f]{4}$)?
      | (?i:run|retry|try|attempt)[-_]?\d+
    )(?![^-_])""",
    re.VERBOSE,
)
_COUNTER = re.compile(r"(?<=[#?][-_])r?\d\d?$")  # straight after a run's id
_HEX = re.compile(r"(?=.*\d)(?=.*[a-f])[0-9a-f]{7,}")
_PIECE = re.compile(r"\d+|[A-Z]?[a-z]+|[A-Z]+(?![a-z])")
_WORD = re.compile(r"(?!.*[^aeiouy]{3})[a-z]{4,}", re.IGNORECASE)
_UNSPEAKABLE = re.compile(r"(?=.{8})[a-z]*[^aeiouy\d]{7}")


def base_names(names: Sequence[str]) -> dict[str, str]:
    """A random part can look like a word by chance. It is known all the same, if most names of its shape have one."""
    masks = {name: _masked(name) for name in names}
    counts = Counter(masks[name] for name in names)
    by_outline = defaultdict(list)
    for mask in counts:
        by_outline[re.sub(r"[^-_#]", _RANDOM, mask)].append(mask)
    shapes: dict[str, str] = {}
    for alike in by_outline.values():
        for shape in sorted((mask for mask in alike if _RANDOM in mask), key=lambda mask: mask.count(_RANDOM)):
            fits = re.compile(re.escape(shape).replace(re.escape(_RANDOM), ".")).fullmatch
            others = [mask for mask in alike if mask != shape and fits(mask)]
            votes = counts[shape] + len(others)
            shapes |= {mask: shape for mask in others if votes > max(2, counts[mask])}
    return {name: _unmasked(shapes.get(mask, mask)) or name for name, mask in masks.items()}


def _masked(name: str) -> str:
    if step := _PIPELINE_STEP.fullmatch(name) or _METAFLOW_STEP.fullmatch(name):
        return "-".join(step.groups())
    name = _GENERATED.sub(_ID, name)
    name = re.sub(r"(?<=[-_])[A-Za-z0-9]{5,}", lambda part: _hidden_if_random(part[0]), name)
    return _COUNTER.sub(_ID, name)


def _hidden_if_random(part: str) -> str:
    pieces = _PIECE.findall(part)
    is_jumbled = len(pieces) >= max(4, len(part) / 3) and not any(map(_WORD.fullmatch, pieces))
    is_random = is_jumbled or _HEX.fullmatch(part) or _UNSPEAKABLE.match(part)
    return _RANDOM * len(part) if is_random else part


def _unmasked(mask: str) -> str:
    return re.sub(r"[-_]?[#?]+", "", mask).lstrip("-_")[:_AIRFLOW_BASE].rstrip("-")
