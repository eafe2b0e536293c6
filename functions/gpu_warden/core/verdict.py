"""A word or two for what was decided. Commands print these texts, so they never change."""

from enum import StrEnum


class Verdict(StrEnum):
    NOT_OPTED_IN = "not opted in"
    HANDS_OFF = "hands-off"
    SNOOZED = "snoozed"
    EXEMPT = "exempt"
    NO_GPU = "no GPU"
    REPORT_ONLY = "report only"
    UNKNOWN = "unknown"
    CHANGING = "changing"
    KEPT = "kept"
    WORKING = "working"
    QUIET = "quiet"
    IDLE = "idle"
    DUE = "due"
    WARNED = "warned"
    SAVING = "saving"
    FINISHING = "finishing"
    WAITING_FOR_JOB = "waiting for job"
    BLOCKED = "blocked"
    STOPPED = "stopped"
    PARKED = "parked"
    STARTING = "starting"
    RETIRING = "retiring"
    TERMINATED = "terminated"
    DELETED = "deleted"
    MANAGED = "managed"
    AFTER_HOURS = "after hours"
    RESTORING = "restoring"
    NOT_MANAGED = "not managed"
    WOULD_BE_STOPPED = "would be stopped"
    WOULD_BE_STARTED = "would be started"
    WOULD_BE_TERMINATED = "would be terminated"
    WOULD_BE_MANAGED = "would be managed"


# For people, where the text alone needs a second reading.
IN_FULL = {
    Verdict.HANDS_OFF: "hands-off (unreadable tag)",
    Verdict.KEPT: "kept running",
    Verdict.SAVING: "saving its local disk",
}
# What happens at a decision's deadline, where its verdict alone says that.
NEXT_ACTION = {
    Verdict.QUIET: "idle limit",
    Verdict.WARNED: "warning ends",
    Verdict.KEPT: "stop",
    **dict.fromkeys((Verdict.MANAGED, Verdict.AFTER_HOURS), "scale"),
    Verdict.PARKED: "wake",
}
_KEEPING = "To keep it running, snooze it or remove its gpu-warden tag."
_ACTING = "gpu-warden acts on it when its role is not watch, and there is no pause or dry run."
NEXT_STEPS = {
    **dict.fromkeys((Verdict.KEPT, Verdict.WARNED, Verdict.SAVING, Verdict.FINISHING), _KEEPING),
    Verdict.DUE: f"gpu-warden acts on it in the next run, if max_actions_per_sweep allows. {_KEEPING}",
    **dict.fromkeys((Verdict.WOULD_BE_STOPPED, Verdict.WOULD_BE_STARTED), _ACTING),
    **dict.fromkeys((Verdict.WOULD_BE_TERMINATED, Verdict.WOULD_BE_MANAGED), _ACTING),
    Verdict.SNOOZED: "To end the snooze: `gpu-warden snooze {id} 0m`, or remove its snooze tag.",
    Verdict.UNKNOWN: "It is checked again when its metrics arrive. `gpu-warden doctor` shows what is missing.",
    Verdict.HANDS_OFF: "Correct the tag.",
    Verdict.NOT_OPTED_IN: "Opt it in: `gpu-warden enroll {id}`.",
    Verdict.EXEMPT: "Give it a gpu-warden:idle-after tag with a duration.",
    Verdict.WAITING_FOR_JOB: "Its stop or termination waits until all running hosts of its job can be stopped.",
    Verdict.STOPPED: "If you start it, any planned termination is cancelled.",
    Verdict.RETIRING: "To cancel the termination, start it or snooze it.",
    Verdict.TERMINATED: "`gpu-warden restore {id}` launches it again, as long as its snapshots exist.",
    Verdict.MANAGED: "To restore its own autoscaling, snooze it or remove its gpu-warden tag.",
    Verdict.AFTER_HOURS: "To restore its own autoscaling now, snooze it or remove its gpu-warden tag.",
}
