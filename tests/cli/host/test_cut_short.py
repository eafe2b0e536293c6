"""A checkpoint whose worker died: telling it from a whole one, and what a wrong guess may cost."""

import random
import shutil
from contextlib import suppress
from pathlib import Path

import boto3
import pytest
from moto import mock_aws

from gpu_warden.cli.host.cut_short import is_cut_short
from gpu_warden.cli.host.folder import File
from tests.cli.host.saves import contents, new_host
from tests.cli.host.world import HostLost, World

GB = 10**9
IN_PLACE = {"model.pt": (GB, 100), "optimiser.pt": (2 * GB, 110), "best.pt": (GB, 120), "eval.json": (10**5, 130)}
STEPS = {"step-9/shard-0.pt": (GB, 100), "step-9/shard-1.pt": (GB - 9999, 101), "step-9/rng.pt": (200, 102)}
RANKS = {f"rank-{rank}.pt": (GB, 100 + rank) for rank in range(3)}
FLAT = {f"step-9-{name}": file for name, file in RANKS.items()}
EPOCHS = {"epoch-1.pt": (GB, 100), "epoch-2.pt": (GB, 101)}
VERSION = {f"version_0/epoch={epoch}.ckpt": (GB, (epoch - 3) * 300 * 10**9) for epoch in range(3)}
MILESTONE = {"last.pt": (GB, 100), "epoch_12.pt": (GB, 101)}
FINISHED = {"step-9/model-1.pt": (GB, 100), "step-9/optimiser.pt": (GB, 101), "model.pt": (GB, 102)}
SLOTS = {"slot-0.pt": (GB, -600 * 10**9), "slot-1.pt": (GB, 100)}


@pytest.mark.parametrize(
    ("before", "new", "is_short"),
    [
        (IN_PLACE, {"model.pt": GB, "optimiser.pt": 2 * GB - 500}, False),
        (IN_PLACE, {"model.pt": GB, "optimiser.pt": 2 * GB - 10**6}, True),
        (IN_PLACE, {"model.pt": GB}, True),
        (IN_PLACE, {"eval.json": 1}, False),
        (STEPS, {"step-10/shard-0.pt": GB, "step-10/shard-1.pt": GB - 9999, "step-10/rng.pt": 195}, False),
        (STEPS, {"step-10/shard-0.pt": GB // 2, "step-10/shard-1.pt": GB, "step-10/rng.pt": 200}, True),
        (STEPS, {"step-10/shard-0.pt": GB, "step-10/shard-1.pt": GB}, True),
        (STEPS, {"step-10/shard-0.pt": GB, "step-10/rng.pt": 200}, True),
        (RANKS, dict.fromkeys(RANKS, GB), False),
        (RANKS, {"rank-0.pt": GB, "rank-2.pt": GB}, True),
        (FLAT, {f"step-10-{name}": GB for name in RANKS}, False),
        (FLAT, {"step-10-rank-0.pt": GB, "step-10-rank-2.pt": GB}, True),
        (EPOCHS, {"epoch-3.pt": GB}, False),
        (VERSION, {"version_1/epoch=3.ckpt": GB}, False),
        (MILESTONE, {"last.pt": GB}, False),
        (FINISHED, {"step-10/model-1.pt": GB, "step-10/optimiser.pt": GB}, False),
        (FINISHED, {"step-10/model-1.pt": GB}, True),
        (SLOTS, {"slot-0.pt": GB}, False),
    ],
)
def test_a_checkpoint_is_measured_against_the_one_before(before, new, is_short):
    old = {name: File(0o100644, size, at) for name, (size, at) in before.items()}
    assert is_cut_short(old | {name: File(0o100644, size, 200) for name, size in new.items()}, old) is is_short


def save(step, model=10**5, optimiser=10**5):
    for name, size in {"model.pt": model, "optimiser.pt": optimiser}.items():
        if size:
            Path("out", name).write_text(f"{step} ".ljust(size))
            yield 1


@pytest.fixture
def world(monkeypatch):
    with mock_aws():
        boto3.client("s3", region_name="us-east-1").create_bucket(Bucket="saved")
        yield World(monkeypatch, random.Random(0))


@pytest.fixture
def steps_resumed(out, cli, world):
    """After a success at step 1, `work` runs with default settings. Then its launcher fails, or its host is lost."""

    def attempt(work, fate):
        world.begin(work, fate)
        with suppress(HostLost):
            cli("run", "--save=out=s3://saved/best-run", "--save=logs=s3://saved/logs", "--resume", "true")
        world.beside.end()

    def story(work, fate):
        def ending():
            for pause in work:
                with Path("logs/train.log").open("a") as log:
                    log.write("loss\n")
                yield pause
            world.fate, world.killed_at = fate, world.now
            yield 100

        Path("logs").mkdir()
        Path("logs/train.log").write_text("began\n")
        attempt(save(1), "success")
        attempt(ending(), "success")
        new_host(out)
        shutil.rmtree("logs")
        attempt(iter(()), "success")
        return {(int(text.split()[0]), len(text)) for text in contents(out).values()}

    return story


@pytest.mark.parametrize("fate", ["job", "host"])
@pytest.mark.parametrize(("optimiser", "step"), [(0, 1), (30_000, 1), (10**5, 2)])
def test_what_a_dead_worker_left_is_not_resumed_though_its_launcher_lives_on(steps_resumed, fate, optimiser, step):
    def work():
        yield 590
        yield from save(2, optimiser=optimiser)
        yield 630

    assert steps_resumed(work(), fate) == {(step, 10**5)}


@pytest.mark.parametrize(("optimiser", "step"), [(0, 1), (30_000, 1), (10**5, 2)])
def test_nor_is_half_a_checkpoint_after_a_spot_notice(steps_resumed, world, optimiser, step):
    def work():
        yield 100
        world.beside._hook_had_its_time.set()
        yield from save(2, optimiser=optimiser)
        yield 60

    assert steps_resumed(work(), "host") == {(step, 10**5)}


@pytest.mark.parametrize("fate", ["job", "host"])
def test_a_checkpoint_that_is_smaller_for_good_delays_one_save_and_no_more(steps_resumed, fate):
    def work():
        for step in range(2, 41):
            yield from save(step, model=50_000, optimiser=50_000)
            yield 58

    ((step, _),) = steps_resumed(work(), fate)
    assert step >= 36
