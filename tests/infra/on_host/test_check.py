import json
import os
import subprocess
import time
import tty
from threading import Thread

import pytest

from tests.programs import BIN, needed, running, until

LONG_AGO = 5000


def age(path, seconds=LONG_AGO):
    os.utime(path, (time.time() - seconds,) * 2)


def is_long_ago(seconds):
    return LONG_AGO <= seconds < LONG_AGO + 600


def driver_prints(machine, rows):
    lines = "\n".join(["# gpu sm mem enc dec", "# Idx % % % %", *rows])
    machine.write("bin/nvidia-smi", f"#!/bin/sh\necho '{lines}'").chmod(0o755)


@pytest.fixture
def terminal(machine):
    keyboard, screen = os.openpty()
    tty.setraw(screen)
    machine.show(os.ttyname(screen))
    age(os.ttyname(screen))
    yield keyboard, screen
    os.close(keyboard)
    os.close(screen)


def test_an_empty_host_has_nothing_to_say_and_the_command_says_the_same(machine):
    nobody = {"input_seconds_ago": None, "busy": [], "connections": 0, "local_bytes": 0, "unseen": []}
    assert nobody.items() <= machine.check().items()
    variables = {"GPU_WARDEN_ROOT": str(machine.root), "PATH": str(machine.root / "bin")}
    command = [BIN / "gpu-warden", "host-check"]
    assert json.loads(subprocess.check_output([*command, "--json"], env=variables)) == json.loads(machine.printed)
    assert b"Last input:   none" in subprocess.check_output(command, env=variables)


def test_a_recent_boot_counts_as_input(machine):
    machine.write("proc/uptime", f"{LONG_AGO}.5 0")
    assert is_long_ago(machine.check()["input_seconds_ago"])


def test_a_keystroke_is_input_and_output_is_not(machine, terminal):
    keyboard, screen = terminal
    os.write(screen, b"epoch 7\n")
    assert is_long_ago(machine.check()["input_seconds_ago"])
    os.write(keyboard, b"x")
    os.read(screen, 1)
    assert machine.check()["input_seconds_ago"] < 600


def test_someone_who_typed_and_then_logged_out_still_counts_and_a_script_or_a_console_does_not(machine):
    def record(kind, terminal, seconds_ago):
        at = time.strftime("%Y-%m-%dT%H:%M:%S,000000+00:00", time.gmtime(time.time() - seconds_ago))
        return f"[{kind}] [00007] [ts/0] [{'':8}] [{terminal:12}] [{'':20}] [0.0.0.0        ] [{at}]\n"

    records = record(7, "pts/0", 9000) + record(8, "pts/0", LONG_AGO) + record(8, "ttyS0", 0)
    records += record(7, "pts/0", 302) + record(8, "pts/0", 300)
    with machine.write("var/log/wtmp", "").open("wb") as log:
        subprocess.run([needed("utmpdump"), "--reverse"], input=records.encode(), stdout=log, check=True)
    assert is_long_ago(machine.check()["input_seconds_ago"])


def test_the_warning_reaches_a_terminal_and_is_not_taken_for_input(machine, terminal):
    keyboard, _ = terminal
    machine.check(deadline=int(time.time()) - 5)  # it came too late
    machine.check(deadline=int(time.time()) + 3600)
    shown = os.read(keyboard, 1000).decode()
    assert (shown.count("gpu-warden stops this host at"), "type anything to keep it" in shown) == (1, True)
    assert is_long_ago(machine.check()["input_seconds_ago"])


def test_a_full_terminal_or_a_file_in_its_place_stops_nothing(machine, terminal):
    _, screen = terminal
    os.set_blocking(screen, False)
    with pytest.raises(BlockingIOError):
        while True:
            os.write(screen, b"x" * 1000)
    planted = machine.write("dev/pts/9999", "mine")
    assert is_long_ago(machine.check(deadline=int(time.time()) + 600)["input_seconds_ago"])
    assert planted.read_text() == "mine"


def test_in_tmux_a_pane_that_prints_is_quiet_one_that_is_typed_in_is_not_and_both_are_warned(machine, tmp_path):
    command = [needed("tmux"), "-S", tmp_path / "tmux", "-f", os.devnull]

    def tmux(*words):
        return subprocess.check_output([*command, *words], text=True)

    with running([*command, "-D"]):
        until((tmp_path / "tmux").exists)
        tmux("new-session", "-d", "-x", "200", "-y", "2000", "-s", "printing", "while sleep 0.2; do date; done")
        tmux("new-session", "-d", "-x", "200", "-s", "typing", "cat")
        for pane in tmux("list-panes", "-a", "-F", "#{pane_tty}").split():
            machine.show(pane)
            age(pane)
        assert is_long_ago(machine.check(deadline=int(time.time()) + 600)["input_seconds_ago"])
        for name in ("printing", "typing"):
            until(lambda name=name: "type anything to keep it" in tmux("capture-pane", "-p", "-t", name))
        assert is_long_ago(machine.check()["input_seconds_ago"])
        tmux("send-keys", "-t", "typing", "x", "Enter")
        until(lambda: machine.check()["input_seconds_ago"] < 600)


def test_a_save_in_a_running_editor_is_input_unless_it_is_dated_in_the_future(machine):
    history = "proc/7/root/home/a/.vscode-server/data/User/History"
    age(machine.write(f"{history}/1a/entries.json", "").parent)
    age(machine.write(f"{history}/2b/entries.json", "").parent, seconds=-9999)
    assert machine.check()["input_seconds_ago"] is None
    machine.write("proc/7/cmdline", "/home/a/.vscode-server/cli/servers/x/server/node\0--type=extensionHost")
    machine.write("proc/7/environ", "HOME=/home/a\0")
    answer = machine.check()
    assert (is_long_ago(answer["input_seconds_ago"]), answer["connections"]) == (True, 0)


def test_connections_are_counted_and_servers_that_wait_for_them_are_not(machine):
    titles = {
        "sshd: a@pts/0": 1,
        "sshd: a@notty": 1,
        "sshd-session: a": 1,
        "/snap/amazon-ssm-agent/9/ssm-session-worker\0a-0b": 1,
        "/usr/lib/code-server/lib/node\0--type=extensionHost": 1,
        "sshd: a [priv]": 0,
        "sshd: [accepted]": 0,
        "sshd: /usr/sbin/sshd -D [listener] 0 of 10-100 startups": 0,
        "/usr/sbin/sshd\0-D": 0,
        "grep\0ssm-session-worker": 0,
        "ssm-document-worker": 0,
    }
    for number, title in enumerate(titles):
        machine.write(f"proc/{number + 1}/cmdline", title + "\0\0")
    assert machine.check()["connections"] == sum(titles.values())


def test_only_a_lock_that_blocks_counts_and_its_command_line_is_never_shown(machine):
    machine.write("run/systemd/inhibit/1", "WHAT=shutdown\nMODE=delay\nWHO=Unattended Upgrades\nWHY=x")
    machine.write("run/systemd/inhibit/2", "WHAT=handle-power-key\nMODE=block\nWHO=gdm\nWHY=x")
    held = "WHAT=shutdown:sleep:idle\nMODE=block\nUID=0\nWHY=made-up-key\nWHO="
    machine.write("run/systemd/inhibit/3", held + "/opt/env/bin/python eval.py --api-key made-up-key")
    machine.write("run/systemd/inhibit/4", held + "KEY=made-up-key python")
    os.mkfifo(machine.root / "run/systemd/inhibit/3.ref")
    answer = machine.check()
    assert answer["busy"] == [f"root holds an inhibitor lock for {program}" for program in ("a program", "python")]
    assert answer["computing"] == []


def test_a_lock_is_under_busy_but_not_under_computing(machine):
    """That is how the stack tells the locks, which keep even a stuck host running."""
    machine.write("run/systemd/inhibit/1", "WHAT=shutdown\nMODE=block\nUID=0\nWHY=x\nWHO=python")
    with running([BIN / "gpu-warden", "run", "--", "sleep", "600"]) as job:
        machine.show(f"/proc/{job.pid}")
        answer = machine.check()
    assert len(answer["computing"]) == 1
    assert answer["busy"][1:] == answer["computing"]


def test_a_job_under_run_is_work_and_a_shell_that_once_began_one_is_not(machine):
    machine.write("proc/7/cmdline", "tmux\0new\0gpu-warden\0run\0--\0train\0")
    machine.write("proc/7/status", "Uid:\t0 0 0 0")
    assert machine.check()["busy"] == []
    with running([BIN / "gpu-warden", "run", "--", "sleep", "600"]) as job:
        machine.show(f"/proc/{job.pid}")
        (reason,) = machine.check()["computing"]
    assert "`gpu-warden run` has not ended" in reason
    assert "sleep" not in reason


def test_the_load_is_that_of_real_cards_and_whole_disks(machine):
    """Each counter is a pipe at first, so that we know when it has been read."""
    readings = {
        "proc/stat": "cpu  {0} 0 {0} 99999{0} 99999{0} 0 0",
        "proc/net/dev": "\n\n"
        + "".join(f"{card}:{{0}}000000{' 0' * 7} {{0}}000000\n" for card in ("lo", "ens5", "br0")),
        "proc/diskstats": "".join(
            f"1 1 {device} 0 0 {{0}}000 0 0 0 {{0}}000\n" for device in ("nvme1n1", "nvme1n1p1", "dm-0")
        ),
    }
    machine.write("sys/class/net/ens5/device", "")
    machine.disk("nvme1n1")

    def feed(path, text):
        path.write_text(text.format(100))
        path.unlink()
        path.write_text(text.format(500))

    for name, text in readings.items():
        (pipe := machine.write(name, "")).unlink()
        os.mkfifo(pipe)
        Thread(target=feed, args=(pipe, text), daemon=True).start()
    answer = machine.check()
    seconds = 800 / answer["network_mb_per_s"]
    assert seconds >= 4
    assert answer["cpu_cores"] * seconds == pytest.approx(8, abs=1)  # less what the check itself used
    assert answer["disk_mb_per_s"] * seconds == pytest.approx(409.6, rel=0.01)


def test_a_load_that_cannot_be_read_is_unknown_not_zero(machine):
    answer = machine.check()
    assert [answer[name] for name in ("cpu_cores", "network_mb_per_s", "disk_mb_per_s")] == [None] * 3


@pytest.mark.parametrize(
    ("rows", "threshold", "busy"),
    [
        (["0 0 0 0 0", "0 0 0 0 0", "0 37 2 0 0", "0 0 0 0 0"], 5, ["a GPU is at 37%"]),
        (["0 0 0 0 0", "0 7 0 0 0"], 10, []),
        (["0 0 0 0 0", "1 0 0 0 0", "0 0 0 0 0", "1 1 0 12 0"], 5, ["a GPU's video encoder is at 12%"]),
        (["0 60 0 0 0", "1 60 0 0 0", "0 0 0 0 0", "1 0 0 0 0"], 5, []),
        (["0 0 0 - -", "0 0 0 - -"], 5, []),
    ],
    ids=["a burst", "under its policy's threshold", "an encoder", "cards that wake", "no video engines"],
)
def test_the_dense_sample(machine, rows, threshold, busy):
    driver_prints(machine, rows)
    answer = machine.check(gpuPercent=threshold)
    assert (answer["busy"], answer["computing"], answer["unseen"]) == (busy, busy, [])


@pytest.mark.parametrize("other_card", [[], ["1 0 0 0 0"]])
def test_a_dash_for_a_cards_use_is_unknown_not_zero(machine, other_card):
    driver_prints(machine, ["0 - - - -", *other_card] * 2)
    (why,) = machine.check()["unseen"]
    assert "does not show how busy" in why


@pytest.mark.parametrize(
    ("listing", "busy", "is_unseen"),
    [("true", [], False), ("echo 4711", ["a process holds a MIG card"], False), ("exit 9", [], True)],
    ids=["no process", "a process", "no list"],
)
def test_under_mig_any_process_on_a_card_is_work(machine, listing, busy, is_unseen):
    answers = {"dmon*": "echo '# gpu sm mem'; echo '0 - -'; echo '0 - -'", "*mig.mode*": "echo Enabled", "*": listing}
    cases = " ".join(f"{pattern}) {answer};;" for pattern, answer in answers.items())
    machine.write("bin/nvidia-smi", f'#!/bin/sh\ncase "$1" in {cases} esac').chmod(0o755)
    answer = machine.check()
    assert (answer["busy"], bool(answer["unseen"])) == (busy, is_unseen)


def test_a_broken_driver_is_named_and_hides_nothing_else(machine, terminal):
    machine.write("bin/nvidia-smi", "#!/bin/sh\necho 'NVIDIA-SMI has failed'; exit 9").chmod(0o755)
    answer = machine.check()
    assert (answer["unseen"], is_long_ago(answer["input_seconds_ago"])) == (
        ["nvidia-smi gave no sample of the GPUs"],
        True,
    )


def test_local_data_is_found_under_lvm_and_counted_once(machine, tmp_path):
    volume = machine.write("sys/block/dm-0/slaves/.keep", "").parents[1]
    (volume / "slaves/nvme1n1").symlink_to(machine.disk("nvme1n1"))
    local = machine.mount(tmp_path / "local disk", volume)
    machine.mount(tmp_path / "again", volume, part="/work")
    ebs = machine.mount(local / "ebs", machine.disk("nvme0n1", "Amazon Elastic Block Store"), numbers="259:0")
    for file in (ebs / "a", tmp_path / "again/a", local / "lost+found/a", local / "swapfile"):
        machine.write(file, "x" * 9999)
    machine.write("proc/swaps", "Filename Type\n" + f"{local}/swapfile".replace(" ", r"\040") + " file")
    assert machine.check()["local_bytes"] == 0
    os.link(machine.write(local / "work/model", "x" * 1000), local / "twice")
    machine.write(local / ".cache/pip/wheel", "x" * 234)
    answer = machine.check()
    assert (answer["local_bytes"], answer["local_cache_bytes"]) == (1234, 234)


def test_a_disk_of_an_unknown_model_is_unknown_not_empty(machine, tmp_path):
    machine.write(machine.mount(tmp_path / "nvme", machine.disk("nvme1n1", "Next Year's Disk")) / "model", "x")
    answer = machine.check()
    assert answer["local_bytes"] is None
    assert "Next Year's Disk" in answer["local_unknown"]


def test_so_is_one_of_which_only_a_folder_is_mounted(machine, tmp_path):
    machine.mount(tmp_path / "work", machine.disk("nvme1n1"), part="/work")
    assert machine.check()["local_bytes"] is None


def test_a_folder_that_is_mounted_on_itself_still_counts(machine, tmp_path):
    disk = machine.disk("nvme1n1")
    local = machine.mount(tmp_path / "nvme", disk)
    machine.write(machine.mount(local / "docker", disk, part="/docker") / "model", "x" * 1000)
    assert machine.check()["local_bytes"] == 1000


def test_the_warning_on_a_terminal_says_what_becomes_of_the_local_disk(machine, terminal, tmp_path):
    keyboard, _ = terminal
    machine.write(machine.mount(tmp_path / "nvme", machine.disk("nvme1n1")) / "model", "x" * 3100)
    for copied, words in enumerate(["3.1 kB on local NVMe will be erased", "has been copied"]):
        machine.check(deadline=int(time.time()) + 600, copied=copied)
        assert words in os.read(keyboard, 1000).decode()


@pytest.mark.parametrize(
    ("file", "text"), [("sys/block/nvme1n1/nvme1n1p1/partition", "1"), ("run/udev/data/b259:1", "E:ID_FS_TYPE=xfs")]
)
def test_a_local_disk_that_is_set_up_but_under_no_mount_is_unknown_not_empty(machine, file, text):
    machine.write(machine.disk("nvme1n1") / "dev", "259:1\n")
    machine.write("run/udev/data/b259:1", "E:ID_FS_TYPE=\nE:ID_MODEL=x")
    assert machine.check()["local_bytes"] == 0
    machine.write(file, text)
    answer = machine.check()
    assert (answer["local_bytes"], "nvme1n1" in answer["local_unknown"], answer["unseen"]) == (None, True, [])


@pytest.mark.parametrize("parts", ["sys/block/nvme1n1/nvme1n1p", "sys/block/dm-"], ids=["partitions", "LVM"])
def test_so_is_a_part_of_a_disk_whose_other_part_is_mounted(machine, tmp_path, parts):
    disk = machine.disk("nvme1n1")
    for number in (1, 2):
        part = machine.write(f"{parts}{number}/dev", f"252:{number}").parent
        if part.parent == disk:
            (part / "partition").touch()
        else:
            (part / "slaves").mkdir()
            (part / "slaves/nvme1n1").symlink_to(disk)
    machine.mount(tmp_path / "scratch", machine.root / f"{parts}1", "252:1")
    machine.write("run/udev/data/b252:1", "E:ID_FS_TYPE=ext4")
    machine.write("run/udev/data/b252:2", "E:ID_FS_TYPE=swap\nE:ID_MODEL=x")
    assert machine.check()["local_bytes"] == 0
    machine.write("run/udev/data/b252:2", "E:ID_FS_TYPE=ext4")
    assert machine.check()["local_bytes"] is None


def test_the_checks_own_nvidia_smi_is_no_load(machine):
    """The host's counters show a core's worth of work, which is what this one does."""
    machine.write("bin/nvidia-smi", f"#!/bin/sh\nwhile [ ! -e {machine.root}/proc/end ]; do :; done").chmod(0o755)
    os.mkfifo(counters := machine.root / "proc/stat")

    def feed():
        counters.write_text("cpu  0 0 0")
        counters.unlink()
        os.mkfifo(counters)
        counters.write_text("cpu  400 0 0")
        time.sleep(1)
        machine.write("proc/end", "")

    Thread(target=feed, daemon=True).start()
    assert machine.check()["cpu_cores"] < 0.9
