"""The name of a job's task: its own, without the times, run ids and retry counters that schedulers add."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Sequence
from functools import partial
from math import comb

ENOUGH_EXAMPLES = 3  # of a part that changes, before it is taken to be random
MOST_TRIES = 6  # a part that more jobs have is no run's id
_AIRFLOW_BASE = 52  # Airflow cuts a name to this before it adds a time
_ID = "#"  # these two hide the parts of a name that change. No job's name may have either
_RANDOM = "?"
_PIPELINE_STEP = re.compile(r"(pipelines)-[a-z0-9]{12}-(.+)-[A-Za-z0-9]{10}")
_METAFLOW_STEP = re.compile(
    r"(.*(?:[A-Z]\w*|(?<!tensor)flow))-(?:\d+|sfn-[\w-]+?|argo-[\w-]+?)-([A-Za-z_]\w*)-(?:\d+|t-\w+)-\d\d?"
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
_PLAIN_DATE_AND_NUMBER = re.compile(r"(20\d\d-\d\d-\d\d|20\d{6})[-_]\d\d?$")  # a shard, more likely than a retry
_COUNTER = re.compile(r"(?<=[#?][-_])r?\d\d?$")  # straight after a run's id
_PART = re.compile(r"(?<=[-_])[A-Za-z0-9]{5,}")
_HEX = re.compile(r"(?=.*\d)(?=.*[a-f])[0-9a-f]{7,}")
_PIECE = re.compile(r"\d+|[A-Z]?[a-z]+|[A-Z]+(?![a-z])")
_WORD = re.compile(r"(?!.*[^aeiouy]{3})[a-z]{4,}", re.IGNORECASE)
_SPEAKABLE = re.compile(r"(?!.*[^aeiouy]{4})[a-z]{4,}", re.IGNORECASE)
_UNSPEAKABLE = re.compile(r"(?=.{8})[a-z]*[^aeiouy\d]{7}")


def base_names(names: Sequence[str], earlier: Iterable[str] = (), tasks: Collection[str] = ()) -> dict[str, str]:
    """`a100x8` looks as random as `x7k2m9`, so a short part counts as random only if it keeps changing.

    `earlier` jobs and the names of stored `tasks` are more examples. A stored task keeps its name.
    """
    examples = [*names, *sorted({*earlier, *tasks} - {*names})]
    plain = {name: _without_ids(name) for name in examples}
    counts = Counter(plain[name] for name in examples)
    by_outline = defaultdict(list)
    for name in counts:
        by_outline[re.sub(r"[^-_]", _RANDOM, name)].append(name)
    shapes = {name: shape for alike in by_outline.values() for name, shape in _shapes(alike, counts).items()}

    def base(name: str) -> str:
        own = _shortened(plain[name])
        if own in tasks or counts[plain[name]] > MOST_TRIES:
            return own
        return _shortened(shapes.get(plain[name]) or _hidden(plain[name], _is_surely_random))

    return {name: base(name) or name for name in names}


def may_be_random(name: str) -> bool:
    """Whether more examples could change its task's name."""
    return _RANDOM in _hidden(_without_ids(name), _is_no_word)


def _without_ids(name: str) -> str:
    if step := _PIPELINE_STEP.fullmatch(name) or _METAFLOW_STEP.fullmatch(name):
        return "-".join(step.groups())
    masked = _GENERATED.sub(_ID, name)
    masked = masked if _PLAIN_DATE_AND_NUMBER.search(name) else _COUNTER.sub(_ID, masked)
    return re.sub(r"[-_]?#", "", masked).lstrip("-_")


def _shapes(alike: Sequence[str], counts: Counter[str]) -> dict[str, str]:
    """A random part can look like a word by chance. It is known all the same, if most of its kind do not."""
    masks = {name: _hidden(name, _is_no_word) for name in alike if counts[name] <= MOST_TRIES}
    shapes: dict[str, str] = {}
    for shape, count in sorted(Counter(masks.values()).items(), key=lambda pair: pair[0].count(_RANDOM)):
        if _RANDOM not in shape or count < 2:
            continue
        fits = re.compile(re.escape(shape).replace(re.escape(_RANDOM), ".")).fullmatch
        members = list(filter(fits, masks))
        odd = [name for name in members if _RANDOM in masks[name]]
        unspeakable = [name for name in odd if _RANDOM in _hidden(name, partial(_is_no_word, word=_SPEAKABLE))]
        is_mostly_odd = len(odd) >= max(ENOUGH_EXAMPLES, len(members) / 2) and 4 * len(unspeakable) > len(odd)
        if is_mostly_odd and _keeps_changing(odd, shape):
            most = max(counts[name] for name in odd)
            shapes |= {name: shape for name in members if counts[name] <= most}
    return shapes


def _keeps_changing(names: Sequence[str], shape: str) -> bool:
    """Random parts seldom have the same character in the same place. `lr1e4` and `lr3e4` mostly do."""
    places = [place for place, character in enumerate(shape) if character == _RANDOM]
    same = sum(comb(count, 2) for place in places for count in Counter(name[place] for name in names).values())
    return same < len(places) * comb(len(names), 2) / 3


def _hidden(name: str, is_random: Callable[[str], bool]) -> str:
    masked = _PART.sub(lambda part: _RANDOM * len(part[0]) if is_random(part[0]) else part[0], name)
    return _COUNTER.sub(lambda counter: _RANDOM * len(counter[0]), masked)


def _is_no_word(part: str, word: re.Pattern[str] = _WORD) -> bool:
    letters_in_words = sum(len(piece) for piece in _PIECE.findall(part) if word.fullmatch(piece))
    return not part.isdecimal() and 2 * letters_in_words <= len(part)


def _is_surely_random(part: str) -> bool:
    pieces = _PIECE.findall(part)
    is_jumbled = len(part) >= 10 and 3 * len(pieces) >= len(part) and not any(map(_SPEAKABLE.fullmatch, pieces))
    return is_jumbled or bool(_HEX.fullmatch(part) or _UNSPEAKABLE.match(part))


def _shortened(shape: str) -> str:
    return re.sub(r"[-_]?\?+", "", shape)[:_AIRFLOW_BASE].rstrip("-")
