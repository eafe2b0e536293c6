"""What the fault machine draws from."""

from hypothesis import strategies as st

from gpu_warden.core.tags import FALLBACK_TYPES
from gpu_warden.simulator.services.hosts.machine import IDLE, TRAINING, Load
from tests.faults.endpoints import OBSTACLES
from tests.faults.groups import DOINGS
from tests.faults.promises import CLUSTER, JOB
from tests.faults.shortages import ACCEPTED, SHORTAGES
from tests.faults.workloads import CLUSTERS, LOADS, ROLES, VOLUMES
from tests.faults.world import QUEUE
from tests.kinds.endpoint.stories import CHAT
from tests.stories import DISPOSABLE, HOURS

UPLOADING = Load(network=200)
ERASED = {"team": "erase"}
HELD = {"team": "hold"}
DATA = 10**9
one_of = st.sampled_from
hosts = st.integers(0, 5)
loads = one_of([IDLE, IDLE, TRAINING, Load(gpu=40), Load(cores=40), Load(gpu=None)])
launches = st.fixed_dictionaries(
    {
        "role": one_of(["dev", "training", "dev", "training", "finished", "finished", "watch", None]),
        "load": loads,
        "instance_type": one_of(["g5.xlarge", "p4d.24xlarge"]),
        "spot": one_of(["", "", "", "persistent", "one-time"]),
        "tags": one_of(
            [
                {},
                {},
                {JOB: "a"},
                {CLUSTER: "b"},
                {HOURS: "daily 12:00-11:00"},
                {"team": "keep"},
                ERASED,
                DISPOSABLE,
                HELD,
            ]
        ),
        "local_bytes": one_of([None, 0, DATA, DATA]),
    }
)
edits = one_of(
    [
        *(("gpu-warden", role) for role in (None, "off", "dev", "training")),
        *(("gpu-warden:idle-after", value) for value in (None, "20m", "soon")),
        ("gpu-warden:finished", None),
        *((FALLBACK_TYPES, types) for types in (None, ACCEPTED)),
        *(("team", team) for team in (None, "keep", "trial", "erase")),
        *(("gpu-warden:local-disk", wish) for wish in (None, "save", "erase")),
    ]
)
shortages = one_of(SHORTAGES)
while_borrowed = one_of(["leave", "stop", "resize", "resize by hand", "pause", "opt out"])
nth_calls = st.integers(1, 16)
mishaps = one_of(["untag", "overlap", "snooze", "throttle"])
BREAKAGES = ["hang", "break the save", "break the restore"]
doings = one_of(["leave", "type", "write", "type and write", "run a cell", "copy files off", "connect", *BREAKAGES])
after_a_start = one_of(["leave", "write", "break the restore", "break the restore", "stop", "crash", "pause"])
units = one_of([QUEUE, CHAT])
owners_edits = one_of(["maximum", "both limits", "new table", "off", "inference"])
COMEBACKS = ["ask", "start", "sell out", "restock", "make another"]
plain_doings = one_of([*OBSTACLES, *COMEBACKS, "call", "go blind", "off", "watch", "dev", "snooze"])
group_doings = one_of(DOINGS)
workloads = one_of([(kind, role) for kind, roles in ROLES.items() for role in (*roles, *roles, "watch", None)])
workload_doings = one_of(
    [*LOADS, "off", "watch", "opt in", "snooze", "ask", "wake", "revert", "lose its record", "cut its cluster off"]
)
volumes = one_of(list(VOLUMES))
clusters = one_of(CLUSTERS)
