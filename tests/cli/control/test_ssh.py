"""A real ssh, through the printed block, to a real sshd that listens only once the host has been started."""

import getpass
import json
import os
import subprocess
import sys
from contextlib import ExitStack
from datetime import UTC, datetime
from pathlib import Path
from threading import Timer

import pytest

from gpu_warden.cli.control import ssh_names
from gpu_warden.cli.control.ssh_proxy import wake
from gpu_warden.clock import now
from gpu_warden.core.refused import Refused
from gpu_warden.core.units import HOUR, MINUTE
from tests.infra.loopback_ec2 import LoopbackEc2
from tests.programs import BIN, free_port, is_listening, needed, running

# As the AWS CLI with its plugin does, it carries the connection on its standard streams.
SESSION_MANAGER = """
import json, os, socket, sys, threading
json.dump(sys.argv[1:], open("session.json", "w"))
port = int(sys.argv[sys.argv.index("--parameters") + 1].removeprefix("portNumber="))
connection = socket.create_connection(("127.0.0.1", port))
def carry():
    while typed := os.read(0, 65536):
        connection.sendall(typed)
threading.Thread(target=carry, daemon=True).start()
while received := connection.recv(65536):
    os.write(1, received)
"""


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    """No test reads the ssh settings of the person who runs it."""
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setattr(ssh_names, "ETC", tmp_path / "etc")
    for folder in (".ssh/more", "etc/ssh"):
        (tmp_path / folder).mkdir(parents=True)
    return tmp_path


@pytest.fixture
def ec2(tmp_path, monkeypatch):
    """Its host was stopped an hour ago."""
    sshd = needed("sshd")
    monkeypatch.chdir(tmp_path)
    for key in ("host", "user"):
        subprocess.run([needed("ssh-keygen"), "-q", "-t", "ed25519", "-N", "", "-f", key], check=True)
    port = free_port()
    options = [f"ListenAddress=127.0.0.1:{port}", f"AuthorizedKeysFile={tmp_path}/user.pub", "StrictModes=no"]
    options += ["PidFile=none", "Subsystem=sftp internal-sftp"]
    command = [sshd, "-D", "-f", os.devnull, "-h", tmp_path / "host", *(f"-o{option}" for option in options)]
    with LoopbackEc2() as server, ExitStack() as started:
        server.port = port
        server.stop(at=datetime.now(UTC) - HOUR)
        server.on_start = Timer(2.5, lambda: started.enter_context(running(command))).start
        server.is_connected = lambda: is_listening(port)
        monkeypatch.setenv("AWS_ENDPOINT_URL", server.url)
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
        yield server


def configure(tmp_path, ec2, via):
    command = [BIN / "gpu-warden", "ssh-config", "my box", "--region", "eu-west-1"]
    command += ["--user", getpass.getuser(), "--via", via]
    earlier = "Host my-box\nHostName 192.0.2.1"  # with no end to its line
    ours = f"Host *\nPort {ec2.port}\nIdentityFile {tmp_path}/user\nIdentitiesOnly yes\nBatchMode yes\n"
    ours += f"UserKnownHostsFile {tmp_path}/known\nStrictHostKeyChecking accept-new\n"
    (tmp_path / "config").write_text(earlier + subprocess.check_output(command, text=True) + ours)


def over_ssh(program, *arguments):
    command = [needed(program), "-F", "config", *arguments]
    return subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True, timeout=120)


def test_ssh_starts_the_host_and_connects_directly_and_so_does_scp(ec2, tmp_path):
    configure(tmp_path, ec2, "Direct")
    done = over_ssh("ssh", "my-box", "echo hello")
    assert (done.returncode, done.stdout, "Starting my box" in done.stderr, ec2.state) == (
        0,
        "hello\n",
        True,
        "running",
    )
    (tmp_path / "sent").write_bytes(bytes(range(256)) * 10_000)
    assert over_ssh("scp", "sent", f"my-box:{tmp_path}/received").returncode == 0
    assert (tmp_path / "received").read_bytes() == (tmp_path / "sent").read_bytes()


def test_ssh_starts_the_host_and_connects_through_session_manager(ec2, tmp_path, monkeypatch):
    configure(tmp_path, ec2, "ssm")
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.defpath}")
    (tmp_path / "aws").write_text(f"#!{sys.executable}{SESSION_MANAGER}")
    (tmp_path / "aws").chmod(0o755)
    (tmp_path / "session-manager-plugin").symlink_to("aws")
    assert over_ssh("ssh", "my-box", "echo hello").stdout == "hello\n"
    asked = " ".join(json.loads((tmp_path / "session.json").read_text()))
    assert asked.startswith(f"ssm start-session --target {ec2.HOST} --document-name AWS-StartSSHSession")


def test_a_host_that_was_just_stopped_is_not_woken(ec2, tmp_path):
    configure(tmp_path, ec2, "direct")
    ec2.stop(at=datetime.now(UTC) - 2 * MINUTE)
    done = over_ssh("ssh", "my-box", "true")
    assert (done.returncode, f"gpu-warden start {ec2.HOST} --region eu-west-1" in done.stderr, ec2.state) == (
        255,
        True,
        "stopped",
    )


def test_an_editor_that_goes_on_trying_never_wakes_it_and_its_owner_does_the_next_morning(aws, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    host = aws.host()
    host.become("stopped", now())
    for minute in range(0, 180, 10):
        aws.wait(minute)
        with pytest.raises(Refused, match="reconnects by itself"):
            wake(aws.deployment, *aws.deployment.instances.by_id([host.id]))
    aws.wait(600)
    assert wake(aws.deployment, *aws.deployment.instances.by_id([host.id])).power == "running"


def test_it_starts_no_host_that_it_could_not_connect_to(aws, cli, monkeypatch):
    host = aws.host()
    host.become("stopped", now() - HOUR)
    monkeypatch.setenv("PATH", "")
    assert (cli("ssh-proxy", host.id, 22).refused("the AWS CLI"), host.state) == (True, "stopped")


def test_the_block_has_ones_own_dev_hosts_and_their_names_stay_harmless(aws, cli):
    mine = {"Owner": "A@example.com"}
    names = ["github.com", "*\n  ProxyCommand touch x", "twin", "twin", ""]
    hosts = [aws.host(tags=mine | {"Name": name}) for name in names]
    aws.host(tags={"Name": "theirs"})
    aws.host("training", tags=mine)
    printed = cli("ssh-config", "--owner", "a@example.com ").out
    aliases = {line.split()[1] for line in printed.splitlines() if line.startswith("Host ")}
    twins = {f"twin-{host.id[-4:]}" for host in hosts[2:4]}
    assert aliases == {"github-com", "ProxyCommand-touch-x", hosts[4].id, *twins}
    assert cli("ssh-config", "--owner", "nobody").refused("no dev host")
    assert cli("ssh-config", "--user", "a Host *").refused("not the name of a user")


def host_lines(printed):
    return [line.split()[1:] for line in printed.splitlines() if line.startswith("Host ")]


def test_without_a_name_it_prints_only_the_callers_hosts(aws, cli):
    theirs = aws.host(tags={"Name": "dev", "Owner": "colleague"})
    aws.host(tags={"Name": "nobodys"})
    assert cli("ssh-config").refused('no dev host of "moto"')
    assert cli("ssh-config", "--owner", " ").refused("no dev host")
    mine = aws.host(tags={"Name": "GPU-Dev", "Owner": "Moto"})
    assert host_lines(cli("ssh-config").out) == [["GPU-Dev", "gpu-dev", mine.id]]
    assert host_lines(cli("ssh-config", "dev", theirs.id).out) == [["dev", theirs.id]]


def test_a_named_host_of_somebody_else_is_pointed_out_and_refused_with_owner(aws, cli):
    theirs = aws.host(tags={"Name": "box", "Owner": "bob@example.com"})
    assert f"may not be yours: it is {theirs.id} (owner: bob@example.com)" in cli("ssh-config", "box").err
    assert cli("ssh-config", "box", "--owner", "Bob@example.com").err == ""
    assert cli("ssh-config", "box", "--owner", "alice@example.com").refused("owner: bob@example.com")
    assert cli("ssh-config", theirs.id, "--owner", "alice@example.com").refused("No host of")
    assert cli("ssh-config", "box", "absent").refused("Nothing called absent")


@pytest.mark.parametrize("is_enrolled", [True, False])
def test_the_owner_settles_a_name_that_several_hosts_have(aws, cli, is_enrolled):
    aws.host(tags={"Name": "box", "Owner": "bob@example.com"})
    mine = aws.host(tags={"Name": "box", "Owner": "alice@example.com"})
    if not is_enrolled:
        del mine.tags["gpu-warden"]
    assert cli("ssh-config", "box").refused("Give its id, or --owner")
    assert host_lines(cli("ssh-config", "box", "--owner", "alice@example.com").out) == [["box", mine.id]]
    mine.tags["Owner"] = "moto"
    done = cli("ssh-config", "box")
    assert host_lines(done.out) == [["box", mine.id]]
    assert done.err == ""


def test_an_address_that_begins_with_the_callers_name_is_only_offered(aws, cli):
    assert cli("ssh-config").refused("--owner")
    aws.host(tags={"Name": "box", "Owner": "moto@partner.example"})
    assert cli("ssh-config").refused("--owner moto@partner.example")


@pytest.mark.parametrize("name", ["localhost", "LocalHost", "2130706433", "i-0aaaaaaaaaaaaaaaa"])
def test_some_names_are_always_taken(aws, cli, name):
    host = aws.host(tags={"Name": name})
    ((*aliases, _),) = host_lines(cli("ssh-config", host.id).out)
    assert {alias.lower() for alias in aliases} == {f"{name.lower()}-{host.id[-4:]}"}


@pytest.mark.parametrize(
    ("file", "text", "is_taken"),
    [
        (".ssh/config", "Host other dev\n  User me", True),
        (".ssh/more/work", 'host="DEV"', True),
        (".ssh/config", "Host d?v\nHostName %h.example.com", True),
        (".ssh/config", "Match originalhost a,dev\nUser me", True),
        (".ssh/config", "Match originalhost=dev\nUser me", True),
        (".ssh/config", "Host a\nProxyJump me@dev:2222,b", True),
        (".ssh/config", "Host dev\nHostName i-0aaaaaaaaaaaaaaaa\nProxyCommand gpu-warden ssh-proxy", True),
        (".ssh/known_hosts", "|1|broken\n@revoked a,[dev]:2222 ssh-ed25519 AAAA", True),
        (".ssh/other_keys", "dev ssh-ed25519 AAAA", True),
        (".ssh/config", "Host * !dev\nProxyJump gate", True),
        (".ssh/config", "Host prod\nProxyCommand ssh -W %h:%p dev", True),
        (".ssh/config", "Host prod\nProxyCommand sh -c 'ssh me@dev nc %h %p'", True),
        (".ssh/config", 'Host i-* mi-*\nProxyCommand sh -c "aws ssm start-session --target %h --profile dev"', False),
        (".ssh/known_hosts", "@cert-authority *,*.example.com,[*]:2222 ssh-ed25519 AAAA", False),
        ("etc/ssh/ssh_config", "Host dev", True),
        ("etc/hosts", "192.0.2.1 a.example.com dev", True),
        ("etc/hosts", "192.0.2.1 dev.example.com # dev", False),
        (".ssh/config", "Host *\nProxyJump gate\nHost e*\nUser me\nHost a # dev\n# Host dev\n=\nHost 'b", False),
    ],
)
def test_it_leaves_a_name_that_ssh_knows(aws, cli, home, file, text, is_taken):
    (home / ".ssh/config").write_text("Include config more/* absent\nUserKnownHostsFile ~/.ssh/other_keys")
    (home / file).write_text(text)
    host = aws.host(tags={"Name": "dev"})
    done = cli("ssh-config", "dev")
    assert host_lines(done.out) == [[f"dev-{host.id[-4:]}" if is_taken else "dev", host.id]]
    assert ("dev is taken" in done.err) == is_taken


@pytest.mark.parametrize(
    ("config", "known", "alias"),
    [
        ("Host *\nHostName %h.Lab.example", "dev.lab.example", "dev-{end}"),
        ("HostName %h.lab.example", "[dev.lab.example]:2222", "dev-{end}"),
        ("CanonicalizeHostname yes\nCanonicalDomains a.example lab.example", "dev.lab.example", "dev-{end}"),
        ("Host *\nHostName %h.lab.example", "other.lab.example", "dev"),
        ("Host web*\nHostName %h.lab.example", "dev.lab.example", "dev"),
        ("Host *\nHostName %h.lab.example", "@cert-authority *.lab.example", "{id}"),
        ("Host de*\nForwardAgent yes", "other", "{id}"),
        ("", "@cert-authority de*", "{id}"),
    ],
)
def test_it_leaves_a_name_that_ssh_completes_or_knows_by_a_pattern(aws, cli, home, config, known, alias):
    (home / ".ssh/config").write_text(config)
    (home / ".ssh/known_hosts").write_text(f"{known} ssh-ed25519 AAAA")
    host = aws.host(tags={"Name": "dev"})
    (names,) = host_lines(cli("ssh-config", "dev").out)
    assert names[0] == alias.format(end=host.id[-4:], id=host.id)


def test_a_block_for_all_instances_changes_none_of_ours(aws, cli, home):
    theirs = "Host i-* mi-*\nProxyCommand aws ssm start-session --target %h\n"
    config = home / ".ssh/config"
    config.write_text(theirs)
    named, nameless = (aws.host(tags={"Name": name, "Owner": "moto"}) for name in ("box", ""))
    printed = cli("ssh-config").out
    config.write_text(printed + theirs)
    for name, host in (("box", named), (named.id, named), (nameless.id, nameless)):
        used = subprocess.check_output([needed("ssh"), "-F", config, "-G", name], text=True)
        assert f" {host.id} %p\n" in used
    assert cli("ssh-config").out == printed


def test_it_leaves_a_name_that_is_hashed_in_known_hosts(aws, cli, home):
    subprocess.run([needed("ssh-keygen"), "-q", "-t", "ed25519", "-N", "", "-f", home / "key"], check=True)
    host, known = aws.host(tags={"Name": "dev"}), home / ".ssh/known_hosts"
    known.write_text("".join(f"{name} {(home / 'key.pub').read_text()}" for name in ("dev", f"dev-{host.id[-4:]}")))
    subprocess.run([needed("ssh-keygen"), "-q", "-H", "-f", known], check=True, capture_output=True)
    assert host_lines(cli("ssh-config", "dev").out) == [[host.id]]


@pytest.mark.parametrize("file", ["config", "gpu-warden"])
def test_it_prints_the_same_once_its_output_is_installed(aws, cli, home, file):
    (home / ".ssh/config").write_text("Include gpu-warden\nHost dev\nHostName 192.0.2.1")
    hosts = [aws.host(tags={"Name": name, "Owner": "moto"}) for name in ("dev", "My Box", "twin", "Twin", "")]
    first = cli("ssh-config").out
    with (home / ".ssh" / file).open("a") as installed:
        installed.write(first)
    (home / ".ssh/known_hosts").write_text("".join(f"{host.id} ssh-ed25519 AAAA\n" for host in hosts))
    assert (cli("ssh-config").out, ["My-Box", "my-box", hosts[1].id] in host_lines(first)) == (first, True)


@pytest.mark.parametrize(("stand_in", "kept"), [("echo new", "new\n"), ("false", "old\n")])
def test_the_manuals_command_replaces_the_file_only_if_it_worked(home, stand_in, kept):
    manual = (Path(__file__).parents[3] / "docs/starting.md").read_text().splitlines()
    (line,) = (block for block in manual if block.startswith("gpu-warden ssh-config"))
    (home / ".ssh/gpu-warden").write_text("old\n")
    subprocess.run(["sh", "-c", f"warden() {{ {stand_in}; }}; {line.removeprefix('gpu-')}"])
    assert (home / ".ssh/gpu-warden").read_text() == kept


def test_an_id_is_never_taken_for_another_hosts_name(aws, cli):
    mine = aws.host()
    other = aws.host(None, tags={"Name": mine.id})
    printed = cli("ssh-config", mine.id).out
    assert (mine.id in printed, other.id in printed) == (True, False)
