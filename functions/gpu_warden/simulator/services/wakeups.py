"""One-time schedules, and functions that invoke others. The simulated account delivers each when it is due."""

import json
from collections.abc import Callable
from datetime import datetime
from io import BytesIO
from typing import Any

from gpu_warden.clock import now

from .base import Json, Refused


class Wakeups:
    def __init__(self, run_handler: Callable[[str, Json], Any]) -> None:
        self.run_handler = run_handler
        self.pending: dict[str, tuple[datetime, str, Json]] = {}  # when, the handler, and its event
        self.functions: list[Json] = []

    def list_functions(self, request: Json) -> Json:
        first = int(request.get("Marker", 0))
        more = {"NextMarker": str(first + 5)} if first + 5 < len(self.functions) else {}
        return {"Functions": self.functions[first : first + 5], **more}

    def create_schedule(self, request: Json) -> Json:
        if request["Name"] in self.pending:
            raise Refused("ConflictException", status=409)
        at = datetime.fromisoformat(f"{request['ScheduleExpression'].removeprefix('at(').removesuffix(')')}Z")
        self.pending[request["Name"]] = at, "react", json.loads(request["Target"]["Input"])
        return {}

    def invoke(self, request: Json) -> Json:
        handler = request["FunctionName"].removeprefix("gpu-warden-")
        event = json.loads(request["Payload"])
        if request.get("InvocationType") == "Event":
            self.pending[f"invocation {len(self.pending)} {now()}"] = now(), handler, event
            return {"StatusCode": 202}
        try:
            return {"StatusCode": 200, "Payload": BytesIO(json.dumps(self.run_handler(handler, event)).encode())}
        except Exception as error:
            failure = json.dumps({"errorType": type(error).__name__, "errorMessage": str(error)})
            return {"StatusCode": 200, "FunctionError": "Unhandled", "Payload": BytesIO(failure.encode())}

    def take_due(self) -> list[tuple[str, Json]]:
        due = [name for name, (at, _, _) in self.pending.items() if at <= now()]
        return [self.pending.pop(name)[1:] for name in due]
