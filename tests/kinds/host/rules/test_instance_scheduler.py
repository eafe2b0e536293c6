import pytest

from gpu_warden.core.parsing import Unreadable
from gpu_warden.kinds.host.other_schedulers.rules.instance_scheduler import translate_schedule

OFFICE = {"begintime": "09:00", "endtime": "17:00", "weekdays": {"mon-fri"}}


def translated(*periods, **schedule):
    named = {f"p{number}": {"name": f"p{number}", **period} for number, period in enumerate(periods)}
    office = {"periods": set(named), "timezone": "Europe/London", **schedule}
    return translate_schedule("office", {"config": {}, "schedule": {"office": office}, "period": named})


@pytest.mark.parametrize(
    ("periods", "hours"),
    [
        ([OFFICE], "Mon-Fri 09:00-17:00 Europe/London"),
        ([OFFICE | {"weekdays": {"0", "2-3", "Sun"}, "months": {"*"}}], "Mon+Wed+Thu+Sun 09:00-17:00 Europe/London"),
        ([{"begintime": "06:00", "endtime": "23:59"}], "daily 06:00-24:00 Europe/London"),
        ([{"weekdays": {"sat-sun"}}, OFFICE], "Mon-Fri 09:00-17:00 / Sat+Sun 00:00-24:00 Europe/London"),
        ([{"endtime": "19:00"}], "daily 00:00-19:00 Europe/London stop-only"),
    ],
)
def test_what_is_translated(periods, hours):
    assert translated(*periods) == hours


def test_sets_may_be_strings_and_a_maintenance_window_may_be_turned_off():
    unused_window = {"ssm_maintenance_window": "patching", "use_maintenance_window": False}
    hours = translated(OFFICE | {"weekdays": "mon, wed-fri", "months": "*"}, periods="p0", **unused_window)
    assert hours == "Mon+Wed+Thu+Fri 09:00-17:00 Europe/London"


@pytest.mark.parametrize(
    ("period", "schedule", "words"),
    [
        (OFFICE | {"weekdays": {"mon#1"}}, {}, "cannot express"),
        (OFFICE | {"weekdays": {"friL"}}, {}, "cannot express"),
        (OFFICE | {"months": {"jan/3"}}, {}, "the month or the date"),
        ({"begintime": "09:00"}, {}, "only one of"),
        (OFFICE, {"timezone": None}, "no time zone"),
        (OFFICE, {"override_status": "running"}, "running at all times"),
        (OFFICE, {"periods": {"p0@g5.xlarge"}}, "changes the instance type"),
        (OFFICE, {"ssm_maintenance_window": {"patching"}}, "maintenance window"),
        (OFFICE, {"periods": {"gone"}}, "lacks its period"),
    ],
)
def test_what_hours_cannot_say_is_refused(period, schedule, words):
    with pytest.raises(Unreadable, match=words):
        translated(period, **schedule)
