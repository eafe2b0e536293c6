"""`gpu-warden run --save` and `--resume`, through the command line, against MinIO."""

import os
import shutil
import subprocess
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

from .copies import BLOCK
from .fleet import Figures


def save_and_resume(count: int, size: int) -> Figures:
    """The job is `true`, so all of the time is ours."""
    from tests.minio import minio

    with TemporaryDirectory() as name, minio(folder := Path(name)) as (url, keys):
        variables = {
            "HOME": name,
            "PATH": os.defpath,
            "AWS_ENDPOINT_URL": url,
            "AWS_DEFAULT_REGION": "eu-west-1",
            "AWS_EC2_METADATA_DISABLED": "true",
            "AWS_ACCESS_KEY_ID": keys["AccessKeyId"],
            "AWS_SECRET_ACCESS_KEY": keys["SecretAccessKey"],
            "AWS_SESSION_TOKEN": keys["Token"],
        }

        def seconds(*options: str) -> float:
            command = [str(Path(sys.executable).with_name("gpu-warden")), "run", "--save", "out=s3://saved/run"]
            os.sync()
            began = time.perf_counter()
            subprocess.run([*command, *options, "--", "true"], cwd=name, env=variables, check=True, capture_output=True)
            return round(time.perf_counter() - began, 1)

        (out := folder / "out").mkdir()
        for number in range(count):
            with (out / f"shard-{number}.pt").open("wb") as file:
                file.writelines(os.urandom(min(BLOCK, size - start)) for start in range(0, size, BLOCK))
        figures: Figures = {"save, s": seconds(), "save, unchanged, s": seconds()}
        shutil.rmtree(out)
        figures["resume, s"] = seconds("--resume")
        assert sum(file.stat().st_size for file in out.iterdir()) == count * size
        return figures
