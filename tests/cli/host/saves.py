"""Looking at what `run` has saved."""

import json
import os
import shutil
import time

from tests.programs import BIN

RUN = [BIN / "gpu-warden", "run"]
SAVE = ["--save", "out=s3://saved/run"]
WAIT = "until [ -e go ]; do sleep 0.1; done"


def write(path, text, seconds_ago=60):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    os.utime(path, (time.time() - seconds_ago,) * 2)


def contents(folder):
    return {str(path.relative_to(folder)): path.read_text() for path in folder.rglob("*") if path.is_file()}


def objects(s3):
    found = {}
    for item in s3.list_objects_v2(Bucket="saved").get("Contents", []):
        try:
            found[item["Key"]] = s3.get_object(Bucket="saved", Key=item["Key"])["Body"].read()
        except s3.exceptions.NoSuchKey:  # a run has just pruned it
            return objects(s3)
    return found


def published(s3):
    return {key: body for key, body in objects(s3).items() if ".gpu-warden/" not in key}


def rounds(s3):
    """The whole ones under the prefix `run`, the oldest first, each with the content of its files."""
    found = objects(s3)
    manifests = (json.loads(found[key]) for key in sorted(found) if key.startswith("run/.") and key.count("/") == 2)
    return [
        {name: found.get(f"run/{saved['stored_as']}", found.get(f"run/{name}")) for name, saved in it["files"].items()}
        for it in manifests
        if it["is_whole"]
    ]


def new_host(out):
    shutil.rmtree(out)
    shutil.rmtree(out.parent / "home", ignore_errors=True)
    out.mkdir()
