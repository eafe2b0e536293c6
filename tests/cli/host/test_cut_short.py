import pytest

from gpu_warden.cli.host.cut_short import is_cut_short
from gpu_warden.cli.host.folder import File

GB = 10**9
IN_PLACE = {"config": (9, 0), "model": (GB, 100), "optimiser": (2 * GB, 110), "best": (GB, 120)}
STEPS = {"step-9/shard-0": (GB, 100), "step-9/shard-1": (GB - 9999, 101), "step-9/index": (200, 102)}


@pytest.mark.parametrize(
    ("before", "new", "is_short"),
    [
        (IN_PLACE, {"model": GB, "optimiser": 2 * GB - 500}, False),
        (IN_PLACE, {"model": GB, "optimiser": 2 * GB - 10**6}, True),
        (IN_PLACE, {"model": GB}, True),
        (IN_PLACE, {"notes": 1}, False),
        (STEPS, {"step-10/shard-0": GB, "step-10/shard-1": GB - 9999, "step-10/index": 195}, False),
        (STEPS, {"step-10/shard-0": GB // 2, "step-10/shard-1": GB, "step-10/index": 200}, True),
        (STEPS, {"step-10/shard-0": GB, "step-10/shard-1": GB}, True),
    ],
)
def test_a_checkpoint_is_measured_against_the_one_before(before, new, is_short):
    old = {name: File(0o100644, size, at) for name, (size, at) in before.items()}
    assert is_cut_short(old | {name: File(0o100644, size, 200) for name, size in new.items()}, old) is is_short
