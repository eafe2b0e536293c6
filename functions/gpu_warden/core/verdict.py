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
    MANAGED = "managed"
    AFTER_HOURS = "after hours"
    RESTORING = "restoring"
    NOT_MANAGED = "not managed"
    WOULD_BE_STOPPED = "would be stopped"
    WOULD_BE_STARTED = "would be started"
    WOULD_BE_TERMINATED = "would be terminated"
    WOULD_BE_MANAGED = "would be managed"


_KEEPING = "A snooze or taking its gpu-warden tag off keeps it up."
_ACTING = "It is acted on once it has a role other than watch, and nothing is paused or on a dry run."
NEXT_STEPS = {
    **dict.fromkeys((Verdict.KEPT, Verdict.WARNED, Verdict.SAVING, Verdict.FINISHING), _KEEPING),
    Verdict.DUE: f"The next run goes on with it, as far as max_actions_per_sweep allows. {_KEEPING}",
    **dict.fromkeys((Verdict.WOULD_BE_STOPPED, Verdict.WOULD_BE_STARTED), _ACTING),
    **dict.fromkeys((Verdict.WOULD_BE_TERMINATED, Verdict.WOULD_BE_MANAGED), _ACTING),
    Verdict.SNOOZED: "It is judged again when the snooze ends. `gpu-warden snooze {id} 0m` ends one that is not a tag.",
    Verdict.UNKNOWN: "It is judged once its metrics arrive again. `gpu-warden doctor` shows what is missing.",
    Verdict.HANDS_OFF: "Correct the tag.",
    Verdict.NOT_OPTED_IN: "Opt it in: `gpu-warden enroll {id}`.",
    Verdict.EXEMPT: "Give it a gpu-warden:idle-after tag with a duration.",
    Verdict.WAITING_FOR_JOB: "It moves on when every running host of its job is due.",
    Verdict.STOPPED: "Starting it calls off whatever is pending.",
    Verdict.RETIRING: "Starting or snoozing it calls the termination off.",
    Verdict.TERMINATED: "`gpu-warden restore {id}` launches it again, while its snapshots last.",
    Verdict.MANAGED: "A snooze, or taking its gpu-warden tag off, restores its owner's autoscaling.",
    Verdict.AFTER_HOURS: "A snooze, or taking its gpu-warden tag off, restores its owner's autoscaling at once.",
}
