from random import Random
from string import ascii_letters, ascii_lowercase, digits
from uuid import UUID

import pytest

from gpu_warden.core.parsing import Unreadable
from gpu_warden.core.settings.checking import parse_settings
from gpu_warden.kinds.job.rules.facts import Job
from gpu_warden.kinds.job.rules.names import base_names


def generated(template, count=12):
    chance = Random(template)

    def word(size, alphabet=ascii_lowercase + digits):
        return "".join(chance.choices(alphabet, k=size))

    return [
        template.format(
            lower=word(12),
            mixed=word(10, ascii_letters + digits),
            tail=word(8),
            short=word(6),
            hex=word(8, "0123456789abcdef"),
            uuid=UUID(int=chance.getrandbits(128)),
            number=1700 + number * 7,
            epoch=1_790_000_000 + number,
            day=f"{number + 1:02}",
            retry=number % 3,
        )
        for number in range(count)
    ]


@pytest.mark.parametrize(
    ("template", "task"),
    [
        ("pipelines-{lower}-TrainModel-{mixed}", "pipelines-TrainModel"),
        ("churn-{lower}-{mixed}", "churn"),
        ("ml-TrainFlow-{number}-fit-{number}4-{retry}", "ml-TrainFlow-fit"),
        ("ml-TrainFlow-sfn-{uuid}-fit-t-{hex}-{retry}", "ml-TrainFlow-fit"),
        ("fit-{uuid}", "fit"),
        ("{uuid}-fit", "fit"),
        ("fit-{uuid}-{retry}", "fit"),
        ("nightly-{uuid}-region-1", "nightly-region-1"),
        ("nightly-2026-12-{day}-fit-retry-{retry}", "nightly-fit"),
        ("fit-run-{number}-attempt{retry}", "fit"),
        ("fit-{tail}", "fit"),
        ("fit-{short}", "fit"),
        ("fit-{hex}-gpu", "fit-gpu"),
        ("region-1-{epoch}", "region-1"),
        ("fit-{epoch}-a3f9", "fit"),
        ("fit-2026-12-{day}-02-00-00-123", "fit"),
        ("tune-2612{day}-0200-001-{hex}", "tune"),
    ],
)
def test_the_runs_of_one_task_get_one_name(template, task):
    assert set(base_names(generated(template)).values()) == {task}


def test_names_that_differ_on_purpose_stay_apart():
    parts = ["region-1", "region-2", "us-east-1", "us-west-2", "resnet50", "resnet101", "llama-7b", "llama-70b"]
    parts += ["yolov8n", "yolov8x", "france", "brazil", "mexico", "v1", "v2", "fold-1-shard-2-3", "TrainBertLargeV2"]
    names = [f"fit-{part}" for part in parts]
    assert list(base_names(names).values()) == names


@pytest.mark.parametrize(
    "parts",
    [
        "mixtral8x7b mixtral8x22b",
        "lr1e4 lr3e4 lr5e4 lr1e5",
        "a100x8 h100x8 v100x8 h200x8",
        "wav2vec2 seq2seq2",
        "stockholm frankfurt flensburg northeast melbourne",
        "a100x8 france brazil mexico",
        "2027-01-12-1 2027-01-12-2",
    ],
)
@pytest.mark.parametrize("time", ["", "-1790000000"])
def test_names_that_only_look_random_stay_apart(parts, time):
    names = [f"fit-{part}{time}" for part in parts.split()]
    assert len(set(base_names(names).values())) == len(names)


def test_one_new_job_is_named_by_the_stored_ones_and_a_stored_task_keeps_its_name():
    *earlier, new = generated("fit-{short}", count=8)
    assert base_names([new], earlier, tasks={"fit"}) == {new: "fit"}
    assert base_names([f"{new}-1790000000"], earlier, tasks={"fit", new}) == {f"{new}-1790000000": new}


def test_a_word_that_recurs_is_not_taken_for_a_random_part():
    names = generated("fit-{tail}-{epoch}", count=4) + generated("fit-baseline-{epoch}")
    assert set(base_names(names).values()) == {"fit", "fit-baseline"}


def test_a_name_that_is_only_an_id_is_kept():
    [name] = generated("{uuid}", count=1)
    assert base_names([name]) == {name: name}


@pytest.mark.parametrize(
    ("setting", "names"),
    [
        ("", ["etl/fit", "Flow/train", ""]),
        ('task_tags = [["project"]]', ["", "", "churn"]),
        ('task_tags = [["project"], ["dag_id", "task_id"]]', ["etl/fit", "", "churn"]),
        ("task_tags = []", ["", "", ""]),
    ],
)
def test_the_tags_of_several_schedulers_serve_at_once(setting, names):
    tagged = [
        {"dag_id": "etl", "task_id": "fit"},
        {"metaflow.flow_name": "Flow", "metaflow.step_name": "train"},
        {"Project": "churn", "dag_id": "etl"},
    ]
    task_tags = parse_settings(f"[jobs]\n{setting}").jobs.task_tags
    assert [Job("batch", "job", attempts=(), tags=tags).name_from_tags(task_tags) for tags in tagged] == names


def test_a_flat_list_of_task_tags_is_refused_once():
    with pytest.raises(Unreadable, match=r"\Ajobs.task_tags: write a list for each scheduler.*\Z"):
        parse_settings('jobs.task_tags = ["dag_id", "task_id"]')
