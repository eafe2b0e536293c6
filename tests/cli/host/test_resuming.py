import os
import subprocess
import sys

import boto3
import pytest
from moto import mock_aws

from gpu_warden.cli.host import resuming
from gpu_warden.cli.host.folder import parse_upload
from gpu_warden.cli.host.saving import Saver
from tests.cli.host.saves import SAVE, contents, new_host, write


@pytest.fixture(autouse=True)
def bucket():
    with mock_aws():
        boto3.client("s3", region_name="us-east-1").create_bucket(Bucket="saved")
        yield


@pytest.mark.parametrize(("left", "is_whole"), [("1 2 3", True), ("1 2", True), ("1", False), (None, False)])
def test_a_folder_whose_log_was_cut_or_erased_is_not_as_it_was_left(out, left, is_whole):
    saver = Saver(parse_upload(SAVE[1]))
    write(out / "results.jsonl", "1 2")
    resuming.note_left_whole(saver)
    (out / "results.jsonl").unlink()
    if left:
        write(out / "results.jsonl", left)
    assert resuming.was_left_whole(saver) is is_whole


def test_a_folder_that_the_job_emptied_comes_back_empty(out, cli):
    more = out.with_name("more")
    write(out / "model", "1")
    write(more / "queue", "1")
    run = ("run", *SAVE, "--save", "more=s3://saved/more", "--resume", "--")
    cli(*run, "true")
    cli(*run, "sh", "-c", "rm more/queue; printf 2 > out/model")
    new_host(out)
    cli(*run, "true")
    assert (contents(out), contents(more)) == ({"model": "2"}, {})


@pytest.mark.skipif(sys.platform != "linux", reason="It reads /proc")
@pytest.mark.parametrize(("flag", "status", "text"), [(os.O_APPEND, 0, "1 2 3"), (0, 1, "")])
def test_a_saved_file_is_not_fetched_under_a_program_that_would_write_over_it(out, cli, flag, status, text):
    write(out / "metrics.csv", "1 2 3")
    cli("run", *SAVE, "true")
    new_host(out)
    opened = os.open(out / "metrics.csv", os.O_WRONLY | os.O_CREAT | flag)
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE, stdout=opened):
        os.close(opened)
        result = cli("run", *SAVE, "--resume", "true")
    assert (bool(result.status), "tee -a" in result.err) == (status, status)
    assert contents(out) == {"metrics.csv": text}
