from gpu_warden.simulator.services.hosts.machine import Load

SETTINGS = """
idle.gpu_percent = 7
[[policy]]
name = "vision"
match = { team = "vision" }
idle_after = "2h"
cpu_cores = 4
hours = "Mon-Fri 08:00-20:00"
stop_stuck_after = "1h"
"""


def test_it_shows_where_each_value_came_from(aws, cli):
    aws.deploy(SETTINGS)
    host = aws.host(tags={"team": "vision", "gpu-warden:idle-after": "3h"})
    data = cli("explain", host.id, "--json").data
    found = {setting["name"]: (setting["value"], setting["source"]) for setting in data["settings"]}
    assert found["idle_after"] == found["stop_stuck_after"] == ("3h", "tag gpu-warden:idle-after")
    assert found["cpu_cores"] == ("4", 'policy "vision"')
    assert found["hours"] == ("Mon-Fri 08:00-20:00", 'policy "vision"')
    assert found["gpu_percent"] == ("7", "gpu-warden.toml")
    assert found["warn_before"] == ("10m", "default")
    assert 'It matches the policy "vision"' in cli("explain", host.id).out


def test_the_next_morning_it_shows_the_readings_behind_the_stop(aws, cli):
    host = aws.host(then=Load(gpu=3))
    aws.run(65)
    aws.wait(23 * 60)
    assert "before its stop at Tue 12 Jan 11:00" in cli("explain", host.id).out
    data = cli("explain", host.id, "--json").data
    gpu = data["signals"][0]["points"]
    assert (gpu[0][1], gpu[-1], data["history"][-1]["evidence"]["gpu_percent"]) == (90, ["2027-01-12T10:59:00Z", 3], 3)


def test_for_a_hung_host_those_include_its_memory_traffic(aws, cli):
    aws.deploy(SETTINGS)
    host = aws.host(then=Load(gpu=100, memory_traffic=0), tags={"team": "vision"})
    aws.run(65)
    aws.wait(10 * 60)
    gpu, traffic, *_ = cli("explain", host.id, "--json").data["signals"]
    assert (gpu["points"][-1][1], traffic["name"], traffic["points"][-1][1]) == (100, "GPU memory traffic", 0)


def test_a_hung_host_does_not_pass_for_a_working_one(aws, cli):
    host = aws.host(busy_until=-60, then=Load(gpu=100, memory_traffic=0))
    assert "working, but looks hung" in cli("status").out
    assert "GPU memory traffic" in cli("explain", host.id).out


def test_it_says_why_a_notebook_has_no_hours(aws, cli):
    aws.deploy('[[policy]]\nname = "all"\nhours = "daily 08:00-10:30"')
    never = {"gpu-warden:hours": "daily 08:00-10:30", "gpu-warden:idle-after": "never"}
    for name, tags in (("lab", {}), ("kept", never)):
        aws.sagemaker.add_notebook(name, "ml.g5.xlarge", {"gpu-warden": "dev"} | tags, aws.start)
    assert "only the tag gpu-warden:hours counts" in cli("explain", "lab").out
    assert "Its idle-after is never." in cli("explain", "kept").out


def test_it_names_the_policy_whose_never_beats_an_hours_tag(aws, cli):
    aws.deploy('[[policy]]\nname = "all"\nidle_after = "never"')
    tags = {"gpu-warden": "dev", "gpu-warden:hours": "daily 08:00-10:30"}
    aws.sagemaker.add_notebook("lab", "ml.g5.xlarge", tags, aws.start)
    shown = cli("explain", "lab").out
    assert 'idle_after of policy "all"' in shown
    assert "tag gpu-warden:idle-after" not in shown
