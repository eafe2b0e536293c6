"""From due to parked: check what stands in the way, files included, and take the workload through the countdown."""

from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace
from datetime import datetime

from gpu_warden.core.decision import Action
from gpu_warden.core.observation import require
from gpu_warden.core.stopping.countdown import Phase
from gpu_warden.core.tags import LOCAL_DISK, ROLE, LocalData, Role, is_silenced, value_of
from gpu_warden.core.units import plural, some_of
from gpu_warden.core.verdict import Verdict

from ...model.decision import Need, WorkloadDecision
from ...model.facts import ClusterState, Pod, Storage, Volume, rbac_fix
from ...model.recipes import BARE_POD, JUPYTERHUB, KEDA, KUEUE, REPLICAS, Recipe, plural_of
from ...model.state import Cause
from ...model.switch import Switch
from ...readings.rules.activity import why_stale

LEFT_RUNNING = "report-only"
BLIND = "blind"
QUEUE = "kueue.x-k8s.io/queue-name"
_MAY_GO = f"If those files may go, annotate it gpu-warden/local-disk={LocalData.ERASE}"


def park_when_warned(decision: WorkloadDecision, not_before: datetime | None = None) -> WorkloadDecision:
    switch = decision.live.switch
    if not switch:
        kind = decision.live.owner.kind
        if kind in decision.cluster.unlisted:
            return _left_running(decision, f"gpu-warden could not list {plural_of(kind)}")
        return _left_running(decision, f"gpu-warden has no safe way to park this {kind}")
    if obstacle := _not_ours_to_park(decision, switch) or _unseen(decision, switch) or _harmful(decision, switch):
        return _left_running(decision, obstacle)
    policy = decision.policy
    if (until := _end_of_adoption(decision, switch)) and decision.now < until:
        if decision.now < until - policy.warn_before:
            reason = f"{decision.reason} Its namespace's label is new, so it has until {decision.when(until)}."
            return decision.leave_alone(Verdict.QUIET, reason, until)
        not_before = max(until, not_before or until)
    gpus = sum(pod.cards for pod in decision.live.holders)
    evidence = {"gpus": 0 if Cause(decision.cause).ends_work else gpus}
    decision = replace(decision, evidence=evidence, advice=_consequences(decision, switch)).still_refused()
    warned = decision.state.warned
    phase = decision.phase(not_before)
    if warned and phase in (Phase.KEEP, Phase.WAIT):
        return decision.keep(Verdict.WARNED, decision.reason, warned.deadline)
    if denial := decision.recent_denial():
        return decision.keep(Verdict.BLOCKED, f"{decision.reason} {denial}")
    if stale := why_too_old(decision, decision.now):
        return _waiting_for_readings(decision, stale, is_warned=phase is Phase.ACT)
    if not policy.why_dry_run and (objection := require(decision.observation.objection, Need.OBJECTION)):
        why = f"the cluster refuses a change to the {switch.recipe.kind} {switch.name}: {objection}"
        return _left_running(decision, why, Verdict.BLOCKED)
    if phase is Phase.ACT:
        return decision.do(Action.STOP, Verdict.DUE, decision.reason)
    return decision.warn(f"will be {decision.stopped_as}", decision.advice, due=not_before)


def why_too_old(decision: WorkloadDecision, now: datetime) -> str:
    """Empty if its readings are fresh enough to park it on, or if it is parked whatever they show."""
    return "" if Cause(decision.cause).ends_work else why_stale(decision.live.pods, decision.cluster, now)


def what_follows(decision: WorkloadDecision, switch: Switch) -> str:
    """How it comes back, and what callers see until then."""
    if switch.recipe is JUPYTERHUB:
        return "Its user can start it again in JupyterHub."
    if switch.recipe.is_eviction:
        return "An eviction cannot be undone."
    wake = decision.restart_time()
    follows = "It does not run again until somebody wakes it."
    if wake:
        follows = f"It will be woken at {decision.when(wake)}."
    if Role.INFERENCE in (decision.role, switch.top.recipe.roles[0]):  # an InferenceService has callers as `dev` too
        follows += " Until then, callers get errors, such as 503 or a refused connection. A request does not wake it."
    return follows


def _end_of_adoption(decision: WorkloadDecision, switch: Switch) -> datetime | None:
    """What ran before its namespace was labelled never chose the label, so it gets a whole window for any cause."""
    labelled = decision.state.labelled
    if ROLE in switch.top.tags or not (labelled and decision.started and decision.started < labelled.at):
        return None
    limit = decision.policy.max_runtime if decision.cause == Cause.RUNTIME else None
    return labelled.at + min(filter(None, (decision.policy.idle_after, limit)))


def _waiting_for_readings(decision: WorkloadDecision, stale: str, *, is_warned: bool) -> WorkloadDecision:
    """A warning stands, since the next scan may do. None is given that a park could not follow."""
    decision = decision.keep_all_findings_open().keep(Verdict.UNKNOWN, stale)
    if is_warned:
        return decision
    advice = "Have its metrics collected every 30 seconds, and check that they are not delayed on their way."
    return decision.with_finding(BLIND, "has late metrics, so it is not parked", stale, advice).costing(BLIND)


def _left_running(decision: WorkloadDecision, why: str, verdict: Verdict = Verdict.REPORT_ONLY) -> WorkloadDecision:
    reason = f"{decision.reason} It is left running, because {why.rstrip('.')}."
    decision = decision.leave_alone(verdict, reason)
    return decision.with_finding(LEFT_RUNNING, "is left running", reason).costing(LEFT_RUNNING)


def _not_ours_to_park(decision: WorkloadDecision, switch: Switch) -> str:
    top = switch.top
    kind = "JupyterHub server" if top.recipe is JUPYTERHUB else top.recipe.kind
    if decision.live.own_tags.get(ROLE) != decision.resource.tags[ROLE]:
        return f"only its pods have the label {ROLE}={decision.policy.role}. Put it on the {kind} or its namespace"
    if decision.role not in top.recipe.roles and top.recipe is BARE_POD:
        return f"it has no owner to start it again. With {ROLE}=training, it is evicted after its max-runtime"
    if decision.role not in top.recipe.roles:
        return f"a {kind} needs the label {ROLE}={' or '.join(top.recipe.roles)}"
    if is_silenced(switch.tags):
        return f"its {switch.recipe.kind} has the label {ROLE}=off"
    if switch.is_off or top.is_being_deleted:
        return f"its {switch.recipe.kind} says that it is stopped already, or is being deleted"
    return ""


def _unseen(decision: WorkloadDecision, switch: Switch) -> str:
    cluster = decision.cluster
    is_run = Role.TRAINING in switch.top.recipe.roles and not switch.recipe.is_eviction
    is_queued = is_run and QUEUE in switch.top.tags
    needed = ["Namespace", "PodDisruptionBudget"]
    needed += [KEDA.kind] if switch.recipe.path == REPLICAS else []
    needed += [KUEUE.kind] if is_queued else []
    if kind := next((kind for kind in needed if kind in cluster.unlisted), ""):
        return f"gpu-warden could not list {plural_of(kind)}. {rbac_fix(cluster.name)}"
    if is_queued and switch.recipe is not KUEUE:
        return "Kueue would resume it, and has no single Workload for it"
    return ""


def _harmful(decision: WorkloadDecision, switch: Switch) -> str:
    """The cluster checks disruption budgets for an eviction, but not for a patch."""
    pods = decision.live.pods
    if switch.recipe.is_eviction and any(pod.name.name != switch.name for pod in pods):
        return "it is a pod that owns other pods"
    if switch.recipe.is_eviction and any(len(pod.budgets) > 1 for pod in pods):
        return "Kubernetes does not evict a pod that has several disruption budgets"
    for budget, count in Counter(budget for pod in pods for budget in pod.budgets).items():
        if count > budget.allows:
            return f"the disruption budget {budget.name} does not let {plural(count, 'pod')} go"
    return switch.top.hazard or _why_files_hold_it(decision, switch.top.recipe)


def _consequences(decision: WorkloadDecision, switch: Switch) -> str:
    sentences = (
        "It will be ended even if it is working." if Cause(decision.cause).ends_work else "",
        _what_is_erased(decision.live.pods, decision.cluster),
        switch.top.recipe.also_lost,
        what_follows(decision, switch),
    )
    return " ".join(filter(None, sentences))


def _why_files_hold_it(decision: WorkloadDecision, recipe: Recipe) -> str:
    """Empty if a park would erase nothing that may be the only copy."""
    cluster = decision.cluster
    pods = [pod for pod in decision.live.pods if pod.node and not _may_go(pod, decision)]
    if local := _volume_names(pods, cluster, {Storage.POD, Storage.NODE}):
        return f"a park could erase the only copy of what is in {local}. Use network volumes instead. {_MAY_GO}"
    if unknown := _volume_names(pods, cluster, {Storage.UNKNOWN}):
        fix = _MAY_GO
        if "PersistentVolume" in cluster.unlisted:
            fix = f"It could not list persistent volumes. If that lasts: {rbac_fix(cluster.name)}"
        return f"gpu-warden cannot tell whether the files in {unknown} would outlast its node. {fix}"
    is_notebook = recipe.roles == (Role.DEV,)
    if recipe.keeps_files and not all(_can_keep_files(pod, cluster, at_home=is_notebook) for pod in pods):
        use = "for its home or working folder" if is_notebook else "to write to"
        return f"it has no network volume {use}, so a park would erase its files. Give it one. {_MAY_GO}"
    return ""


def _what_is_erased(pods: Sequence[Pod], cluster: ClusterState) -> str:
    kept = _volume_names(pods, cluster, {Storage.NETWORK, Storage.READ_ONLY})
    with_pod = _volume_names(pods, cluster, {Storage.POD})
    with_node = _volume_names(pods, cluster, {Storage.NODE, Storage.UNKNOWN})
    sentences = (
        "Its memory will be lost, and so will all files outside network volumes.",
        f"That includes its emptyDir or ephemeral volumes: {with_pod}." if with_pod else "",
        f"What is in {with_node} may be lost when its node is removed." if with_node else "",
        f"Its network volumes are not affected: {kept}." if kept else "",
    )
    return " ".join(filter(None, sentences))


def _may_go(pod: Pod, decision: WorkloadDecision) -> bool:
    """The settings' `local_data` is no consent, since it was chosen for hosts."""
    policy = decision.policy
    if "local_data" in policy.from_tags and policy.local_data is not LocalData.ERASE:
        return False
    has_deadline = decision.role is Role.TRAINING and policy.max_runtime is not None
    wish = value_of(pod.annotations, LOCAL_DISK)  # its namespace's counts for a pod that has none of its own
    return wish == LocalData.ERASE if wish else has_deadline or decision.role is Role.INFERENCE


def _can_keep_files(pod: Pod, cluster: ClusterState, *, at_home: bool) -> bool:
    usable = (volume for volume in pod.volumes if volume.is_writable and (volume.is_home or not at_home))
    return any(_storage(volume, pod, cluster) is Storage.NETWORK for volume in usable)


def _volume_names(pods: Iterable[Pod], cluster: ClusterState, storages: Collection[Storage]) -> str:
    names = {f'"{volume.name}"' for pod in pods for volume in pod.volumes if _storage(volume, pod, cluster) in storages}
    return some_of(sorted(names), most=20) if names else ""


def _storage(volume: Volume, pod: Pod, cluster: ClusterState) -> Storage:
    return cluster.claims.get((pod.name.namespace, volume.claim), volume.storage)
