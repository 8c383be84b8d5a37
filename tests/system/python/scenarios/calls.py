"""Members, checks, tags, messages, progress and bad input."""

import dataclasses
import gc
import os
import pathlib
import pickle
import signal
import subprocess
import sys
import time

import rollcall
from assertions import expect_error, open_synced_watch, read_until, register_rank, wait_until
from rollcall import EventType, Rails, Reason, SelfStatus, State


def check_import_loads_no_heavy_module():
    script = "import sys, rollcall; print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-S", "-c", script], text=True).split()
    assert "rollcall" in modules
    assert not {"asyncio", "torch", "rollcall.torch", "subprocess"} & set(modules)
    version = subprocess.check_output([rollcall.get_program_path(), "--version"], text=True)
    assert version == f"rollcall {rollcall.__version__}\n"


def check_every_field_of_a_member():
    with rollcall.Client(pathlib.Path(os.environ["ROLLCALL_SOCKET"])) as client:
        assert (client.handle, client.rank, client.group_size) == (None, None, None)
        client.register(name="w", group="g", rank=1, group_size=2, epid=2**64 - 1,
                        tags={"role": "réco", "k": ""})
        assert (client.rank, client.group_size) == (1, 2)
        worker = client.get_member("n0/w")
        assert abs(worker.since - time.time()) < 60
        assert worker == rollcall.Member(
            name="n0/w", handle=client.handle, is_worker=True, state=State.ALIVE, reason=None,
            since=worker.since, detail="", tags={"role": "réco", "k": ""}, address="",
            rails={}, node="n0", group="g", rank=1,
            pid=os.getpid(), epid=2**64 - 1, exit_code=None, signal=None, oom=False)
        members = {member.name: member for member in client.get_members()}
        node = members["n0"]
        assert (node.is_worker, node.address, node.rails, node.rank, node.pid) == (
            False, "198.18.0.1:7950", {"udp": True}, None, None)
        assert members["?/g.0"].state is State.MISSING
        assert client.get_member("n7") is None
        assert pickle.loads(pickle.dumps(worker)) == worker and len({worker, worker, node}) == 2
        assert dataclasses.asdict(worker)["state"] == f"{worker.state}" == "alive"
        with expect_error(dataclasses.FrozenInstanceError):
            worker.name = "x"


def check_checks_follow_a_killed_worker():
    client = register_rank(0, 2)
    assert client.check_rank(1) is State.MISSING and not State.MISSING.is_gone
    with expect_error(rollcall.TimeoutError, "rank 1"):
        client.wait_for_group(0.01)
    watch = open_synced_watch(client)
    script = "import assertions, signal; assertions.register_rank(1, 2, epid=7); signal.pause()"
    with subprocess.Popen([sys.executable, "-c", script]) as peer:
        client.wait_for_group()
        handle = client.get_handle_of_rank(1)
        assert handle == client.get_handle_of_epid(7) == client.get_member("n0/r1").handle

        def run_checks():
            return {client.check(handle), client.check_rank(1), client.check_epid(7),
                    client.check_rank(1, Rails.UDP, group="g")}

        assert run_checks() == {State.ALIVE} and client.get_reason_of(handle) is None
        peer.kill()
        member = read_until(watch, EventType.FAILED, "n0/r1").member
    assert (member.reason, member.signal, member.exit_code) == (Reason.EXITED, signal.SIGKILL, None)
    assert run_checks() == {State.FAILED} and State.FAILED.is_gone
    assert client.get_reason_of(handle) is client.get_reason_of_rank(1) is Reason.EXITED
    assert client.check_rank(1, group="other") is client.check_epid(8) is State.UNKNOWN
    assert client.get_handle_of_rank(1, group="other") is client.get_handle_of_epid(8) is None
    assert client.get_reason_of_rank(1, group="other") is client.get_reason_of(None) is None
    assert client.check(None) is State.UNKNOWN


def observe_network_failure():
    client = rollcall.Client()
    watch = open_synced_watch(client)
    peer, network = client.get_member("n1"), client.find_rail("udp/eth1")
    assert client.find_rail("udp") is Rails.UDP
    assert client.check(peer.handle, network) is State.ALIVE
    print("watching")
    while (event := read_until(watch, EventType.RAIL, "n1")).is_rail_up:
        pass
    assert event.rail == "udp/eth1"
    assert event.member.rails == {"udp": True, "udp/eth0": True, "udp/eth1": False}
    assert client.check(peer.handle, Rails.UDP | network) is State.RAIL_DOWN
    assert client.check(peer.handle, client.find_rail("udp/eth0")) is State.ALIVE
    print("down")
    assert read_until(watch, EventType.RAIL, "n1").is_rail_up


def check_launcher_defaults_and_launch_timeout():
    os.environ.update(PMI_RANK="1", PMI_SIZE="2")
    with rollcall.Client() as helper, rollcall.Client() as worker:
        helper.register(name="helper", rank=rollcall.NO_RANK)
        worker.register(launch_timeout=0.05)
        assert (helper.rank, worker.rank, worker.group_size) == (None, 1, 2)
        worker.wait_for_group(20)
        assert worker.get_reason_of_rank(0) is Reason.LAUNCH_FAILED


def check_tags_messages_and_leave():
    client = register_rank(0, 1)
    watch = open_synced_watch(client)
    for change, arguments, name, expected in [
            (client.set_tag, ("a", "1"), "n0/r0", {"a": "1"}),
            (client.remove_tag, ("a",), "n0/r0", {}),
            (client.set_node_tag, ("b", "2"), "n0", {"b": "2"}),
            (client.remove_node_tag, ("b",), "n0", {})]:
        change(*arguments)
        assert read_until(watch, EventType.UPDATED, name).member.tags == expected
    client.set_epid(9)
    assert read_until(watch, EventType.UPDATED).member.epid == 9
    client.send("topic", "naïve ☃")
    event = read_until(watch, EventType.MESSAGE)
    assert abs(event.time - time.time()) < 60
    assert event == rollcall.Event(EventType.MESSAGE, event.time, member=None, rail="",
                                   is_rail_up=False, sender="n0", topic="topic", text="naïve ☃")
    client.leave()
    assert read_until(watch, EventType.LEFT, "n0/r0").member.state is State.LEFT
    assert client.handle is None


def check_a_missed_promise_is_hung_until_progress():
    client = register_rank(0, 1)
    watch = open_synced_watch(client)
    assert client.check_self() is SelfStatus.OK and not client.check_self()
    client.promise_progress(0.05)
    assert read_until(watch, EventType.FAILED).member.reason is Reason.HUNG
    assert client.check_self() == SelfStatus.FAILED | SelfStatus.WAS_FAILED
    wait_until(lambda: client.report_progress() or client.check_rank(0) is State.ALIVE)
    client.promise_progress(None)
    wait_until(lambda: client.check_self() == SelfStatus.WAS_FAILED)


def check_stragglers_are_listed_furthest_behind_first():
    clients = [register_rank(rank, 3) for rank in range(3)]
    for client, step, is_waiting in zip(clients, (2**40, 7, 5), (True, True, False)):
        client.set_step(step)
        client.set_waiting(is_waiting)
    report = clients[0].list_stragglers()
    assert report == rollcall.StragglerReport(waiting_count=2, is_complete=True, stragglers=(
        rollcall.Straggler(report.stragglers[0].member, 5, leading_step=2**40, is_waiting=False),
        rollcall.Straggler(report.stragglers[1].member, 7, leading_step=2**40, is_waiting=True)))
    assert [straggler.member.name for straggler in report.stragglers] == ["n0/r2", "n0/r1"]
    assert rollcall.Client().list_stragglers("g") == report


def check_bad_input_raises_one_line_with_the_cause():
    with expect_error(rollcall.NoAgentError, "no agent at /tmp/absent; start one"):
        rollcall.Client("/tmp/absent", timeout=0.01)
    client, other = register_rank(0, 1), rollcall.Client()
    invalid = rollcall.InvalidArgumentError
    for call, error_type, text in [
            (lambda: other.register(name="r0"), rollcall.NameTakenError, "r0"),
            (lambda: other.register(group="g", rank=0), rollcall.RankTakenError, "rank"),
            (lambda: other.register(name="x" * 200), rollcall.TooLargeError, "128"),
            (lambda: other.register(rank=-1), invalid, "`rank` is -1"),
            (lambda: other.register(rank=2**31), invalid, "2147483648 is out of range"),
            (lambda: other.register(group_size=-1), invalid, "-1 is out of range"),
            (lambda: other.register(launch_timeout=-1), invalid, "`launch_timeout` is -1"),
            (lambda: other.register(tags={"a": 1}), TypeError, "1 is not a str"),
            (lambda: other.register(spare=True), invalid, "group"),
            (lambda: other.set_tag("a", "b"), rollcall.WrongStateError, "register first"),
            (lambda: other.agree("sum", 1), rollcall.NotMemberError, ""),
            (client.register, rollcall.WrongStateError, "already"),
            (lambda: client.send("t", "a\0b"), invalid, "NUL"),
            (lambda: client.send("t", b"bytes"), TypeError, "b'bytes' is not a str"),
            (lambda: client.send(None, "x"), TypeError, "None is not a str"),
            (lambda: client.send("t", "\ud800"), UnicodeEncodeError, ""),
            (lambda: client.find_rail("udp/ib9"), invalid, "udp/ib9"),
            (lambda: client.check(-1), invalid, "out of range"),
            (lambda: client.check(2**64), invalid, "out of range"),
            (lambda: client.check("n0"), TypeError, "integer"),
            (lambda: client.check_rank(1.0), TypeError, "integer"),
            (lambda: client.promise_progress(0.001), invalid, "10 ms"),
            (lambda: client.agree("avg", 1), invalid, "and, or, min, max, sum"),
            (lambda: client.agree("sum", 2**63), invalid, "out of range"),
            (lambda: client.wait_for_epoch(timeout=float("nan")), invalid, "`timeout` is nan"),
            (lambda: client.subscribe(3), TypeError, "`callback` is 3"),
            (lambda: pickle.dumps(client), TypeError, "open one in each process")]:
        with expect_error(error_type, text):
            call()
    assert client.check_rank(-1) is State.UNKNOWN and other.handle is None
    error = pickle.loads(pickle.dumps(rollcall.NoQuorumError("text")))
    assert isinstance(error, TimeoutError) and str(error) == "text"


def check_calls_leak_no_object_descriptor_or_thread():
    def use_everything():
        with rollcall.Client() as client:
            client.register(group="g", rank=0, group_size=1, tags={"a": "b"})
            open_synced_watch(client)
            client.get_members()
            client.agree("sum", 1)
            client.acquire_lock("lock").release()
            with expect_error(rollcall.InvalidArgumentError):
                client.set_tag("key", "\0")
            client.leave()
        open_synced_watch(rollcall.Client())  # the garbage collector closes both

    def measure_usage():
        gc.collect()
        return len(os.listdir("/proc/self/fd")), sys.getallocatedblocks()

    for _ in range(5):
        use_everything()
    descriptor_count, block_count = measure_usage()
    for _ in range(50):
        use_everything()
    usage = measure_usage()
    assert usage[0] == descriptor_count and usage[1] < block_count + 40, (usage, block_count)
    wait_until(lambda: len(os.listdir("/proc/self/task")) == 1)
