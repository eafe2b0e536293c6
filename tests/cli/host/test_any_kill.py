"""A random trainer is killed at a random moment, and `--resume` gives one state that it really had."""

import os
import random
import shutil
from contextlib import suppress
from pathlib import Path

import boto3
import pytest
from moto import mock_aws

from tests.cli.host.saves import contents
from tests.cli.host.world import HostLost, World

PARTS = ("model.pt", "optimiser", "state.json")
LOGS = ("train.log", "stdout", "heartbeat.json")


class Trainer:
    def __init__(self, chance):
        self.chance = chance
        self.has_step_folders, self.renames, self.has_two_folders = (chance.random() < 0.5 for _ in range(3))
        self.log = chance.choice((None, *LOGS))
        self.step = 0
        self.states = []

    def state(self):
        found = {**contents(Path("out")), **{f"more/{name}": text for name, text in contents(Path("more")).items()}}
        links = {"latest": str(Path("out/latest").readlink())} if Path("out/latest").is_symlink() else {}
        return {name: text for name, text in found.items() if name not in LOGS} | links

    def work(self, checkpoints):
        """Yields the seconds that each step takes. Within a checkpoint, it never pauses for as long as a rest."""
        for _ in range(checkpoints):
            for _ in range(self.chance.randint(0, 25)):
                if self.log:
                    with Path("out", self.log).open("w" if "heartbeat" in self.log else "a") as log:
                        log.write("loss\n")
                yield 1
            self.step += 1
            yield from self.checkpoint(f"step-{self.step}/" if self.has_step_folders else "")
            self.states.append(self.state())

    def checkpoint(self, folder):
        for part in PARTS:
            path = Path("more" if self.has_two_folders and part == "optimiser" else "out", folder + part)
            path.parent.mkdir(parents=True, exist_ok=True)
            with (written := Path(f"{path}.tmp") if self.renames else path).open("w") as file:
                file.write(f"{self.step} begins")
                file.flush()
                yield self.chance.uniform(0, 6 if part == "model.pt" else 1.5)  # it is open meanwhile
                file.write(" and ends")
            written.rename(path)
            yield self.chance.uniform(0, 1.5)
        if folder:
            Path("out/latest").unlink(missing_ok=True)
            Path("out/latest").symlink_to(folder.rstrip("/"))
            for old in Path().glob(f"*/step-{self.step - 2}"):
                yield 0.2
                shutil.rmtree(old)


@pytest.mark.parametrize("seed", range(int(os.environ.get("SEEDS", 25))))
def test_resume_gives_one_state_that_the_trainer_really_had(seed, out, cli, monkeypatch):
    chance = random.Random(seed)
    trainer = Trainer(chance)
    monkeypatch.setattr("gpu_warden.cli.host.rounds.AT_ONCE", 1)  # so that a seed always does the same
    options = ["--save=out=s3://saved/out", *["--save=more=s3://saved/more"] * trainer.has_two_folders]
    with mock_aws():
        world = World(monkeypatch, chance)
        boto3.client("s3", region_name="us-east-1").create_bucket(Bucket="saved")

        def attempt(steps, fate):
            world.begin(steps, fate)
            with suppress(HostLost):
                cli("run", *options, "--resume", f"--save-every={chance.choice((1, 5, 30))}s", "true")
            world.beside.end()
            steps.close()

        attempt(trainer.work(1), "success")
        safe = 0  # the last state that a success has saved

        def resumed(checkpoints):
            found.append(trainer.state())
            yield from trainer.work(checkpoints)

        for fate in (*chance.choices(("job", "host", "last upload", "success"), (3, 3, 2, 1), k=3), "success"):
            found = []
            if chance.random() < 0.6:
                for folder in ("out", "more", "home"):
                    shutil.rmtree(folder, ignore_errors=True)
                out.mkdir()
            had = trainer.states[safe:]
            attempt(resumed(chance.randint(1, 4)), fate)
            assert found[0] in had
            safe = len(trainer.states) - 1 if fate == "success" else safe
