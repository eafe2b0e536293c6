from datetime import UTC, datetime

from hypothesis import example, given, settings
from hypothesis import strategies as st

from gpu_warden.core.units import DAY
from gpu_warden.simulator.account import SimulatedAccount
from tests.stories import HOURS

UNIT = "endpoint/chat/variant/main"
CHANGES = [
    ("Europe/Berlin", "2027-03-28"),
    ("Europe/Berlin", "2027-10-31"),
    ("America/Los_Angeles", "2027-03-14"),
    ("America/Los_Angeles", "2027-11-07"),
    ("Australia/Lord_Howe", "2027-04-04"),
    ("Australia/Lord_Howe", "2027-10-03"),
    ("Asia/Kathmandu", "2027-03-28"),
]
times = st.builds("{:02}:{:02}".format, st.integers(0, 4) | st.integers(0, 23), st.sampled_from([0, 15, 30, 50]))
windows = st.tuples(st.sampled_from(["daily", "Sat+Sun", "Sun", "Mon-Fri", "Fri-Sat"]), times, times)


@settings(max_examples=15)
@given(st.sampled_from(CHANGES), st.lists(windows.filter(lambda span: span[1] != span[2]), min_size=1, max_size=2))
@example(CHANGES[0], [("daily", "02:50", "20:00")])
@example(CHANGES[1], [("daily", "08:00", "02:30")])
@example(CHANGES[3], [("daily", "01:50", "01:15")])
def test_the_scheduled_actions_and_the_reconciler_agree_across_a_change_of_the_clocks(change, spans):
    """The stand-in fires the cron expressions by its own reading of them; a run that disagreed would write."""
    zone, day = change
    with SimulatedAccount(datetime.fromisoformat(day).replace(tzinfo=UTC) - DAY, memory_table=True) as aws:
        aws.endpoint(shape="async", tags={HOURS: " / ".join("{} {}-{}".format(*span) for span in spans) + f" {zone}"})
        aws.schedules = {"endpoints": 20}
        aws.run(1)
        aws.calls.writes.clear()
        aws.run(48 * 60)
        assert [call for call in aws.calls.writes if call.service != "dynamodb"] == []
        assert not aws.records("endpoint").get("endpoint/chat").state.units[UNIT].yielded
