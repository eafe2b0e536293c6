"""One-time schedules and asynchronous invocations, which the simulated account delivers when they are due."""

import json
from datetime import datetime

from gpu_warden.engine.run import now

from .base import Json, Refused


class Wakeups:
    def __init__(self) -> None:
        self.pending: dict[str, tuple[datetime, Json]] = {}  # every one of them is for `react`

    def create_schedule(self, request: Json) -> Json:
        if request["Name"] in self.pending:
            raise Refused("ConflictException", status=409)
        at = datetime.fromisoformat(f"{request['ScheduleExpression'].removeprefix('at(').removesuffix(')')}Z")
        self.pending[request["Name"]] = at, json.loads(request["Target"]["Input"])
        return {}

    def invoke(self, request: Json) -> Json:
        self.pending[f"invocation {len(self.pending)} {now()}"] = now(), json.loads(request["Payload"])
        return {"StatusCode": 202}

    def take_due(self) -> list[Json]:
        due = [name for name, (at, _) in self.pending.items() if at <= now()]
        return [self.pending.pop(name)[1] for name in due]
