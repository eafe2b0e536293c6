"""What `plan` was asked. Whatever makes no sense is refused with the cause and an example."""

import re
from collections.abc import Callable, Collection
from datetime import timedelta
from functools import partial
from typing import TypeVar
from zoneinfo import ZoneInfo

from gpu_warden.clock import now
from gpu_warden.core.hours import parse_hours
from gpu_warden.core.money.cards import CARDS
from gpu_warden.core.parsing import Unreadable, parse_time_or_duration, suggest, validating
from gpu_warden.core.units import HOUR, MINUTE
from gpu_warden.operations.plan.model.amounts import parse_amount, parse_share
from gpu_warden.operations.plan.model.costs import Traffic
from gpu_warden.operations.plan.model.run import BYTES, Method, Model, Work

from ..input.options import PlanOptions

EXAMPLE = "gpu-warden plan --params 7B --gpu-hours 320"
UTC = ZoneInfo("UTC")
_ALSO_CALLED = {"float32": "fp32", "bfloat16": "bf16", "float16": "fp16", "8bit": "int8", "4bit": "int4"}
Value = TypeVar("Value")


def read_model(typed: PlanOptions) -> Model:
    if typed.params is None:
        raise Unreadable(f"Give the model's size with --params. For example: {EXAMPLE}")
    model = Model(
        parameters=_read("--params", typed.params, partial(parse_amount, least=1e4, most=1e14), "7B"),
        precision=_read("--precision", typed.precision, partial(_one_of, known=BYTES), "bf16"),
        method=Method(_read("--method", typed.method, partial(_one_of, known=list(Method)), "lora")),
    )
    if typed.gpu_hours is None:  # it is only served
        return Model(parameters=model.parameters, precision=model.precision, method=Method.INFERENCE)
    if model.method is Method.FULL and BYTES[model.precision] < 2 and model.precision != "fp8":
        raise Unreadable(f"Weights in {model.precision} cannot be trained in full. For example: --method lora")
    return model


def read_work(typed: PlanOptions) -> Work:
    if typed.gpu_hours is None and typed.requests_per_day is None:
        raise Unreadable(f"Give --gpu-hours for a run, or --requests-per-day for serving. For example: {EXAMPLE}")
    return Work(
        gpu_hours=0 if typed.gpu_hours is None else _read("--gpu-hours", typed.gpu_hours, _gpu_hours, "320"),
        reference=_read("--reference", typed.reference, partial(_one_of, known=CARDS), "A100"),
        utilisation=_read("--utilisation", typed.utilisation, parse_share, "60%"),
        scaling_efficiency=_read("--scaling-efficiency", typed.scaling_efficiency, parse_share, "80%"),
        deadline_hours=None if typed.deadline is None else _read("--deadline", typed.deadline, _hours_until, "3d"),
    )


def read_traffic(typed: PlanOptions) -> Traffic | None:
    if typed.requests_per_day is None:
        return None
    requests = partial(parse_amount, least=1, most=1e12)
    seconds = partial(parse_amount, least=0.0001, most=86_400, unit="(?<!m)s|secs?|seconds?")
    return Traffic(
        requests_a_day=_read("--requests-per-day", typed.requests_per_day, requests, "20k"),
        seconds_a_request=_read("--seconds-per-request", typed.seconds_per_request, seconds, "0.5"),
        open_share=_read("--hours", typed.hours, _open_share, "'Mon-Fri 08:00-20:00'"),
    )


def _read(flag: str, text: str, parse: Callable[[str], Value], example: str) -> Value:
    with validating(f'{flag} "{text[:60]}"', f"For example: {flag} {example}"):
        return parse(text)


def _one_of(text: str, known: Collection[str]) -> str:
    word = text.strip().lower().removeprefix("nvidia").strip()
    word = _ALSO_CALLED.get(word.replace("-", ""), re.sub(r"[-\s]+(sxm|[0-9]+ ?gb).*", "", word))
    if name := next((name for name in known if name.lower() == word), None):
        return name
    hint = " (QLoRA is lora with --precision int4)" if word == "qlora" else suggest(word, known)
    raise Unreadable(f"it is none of {', '.join(known)}{hint}")


def _gpu_hours(text: str) -> float:
    if text.strip().lower().endswith("m"):
        raise Unreadable("m could mean minutes or millions")
    return parse_amount(text, least=0.01, most=1e9, unit="h|hrs?|hours?")


def _hours_until(text: str) -> float:
    when = parse_time_or_duration(text, UTC, ends_day=True)
    left = when if isinstance(when, timedelta) else when - now()
    if left < MINUTE:
        raise Unreadable("it has passed")
    return left / HOUR


def _open_share(text: str) -> float:
    return 1 - parse_hours(text, UTC).closed_share()
