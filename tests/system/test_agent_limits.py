"""An agent with limited memory and CPU time serves up to each limit, and rejects requests over it.

`pytest -s` prints the agent's resource usage.
"""

import contextlib
import resource
import socket
import struct
import time
from pathlib import Path

import pytest

from lab import Cluster, get_built_path, get_rollcall_path
from lab.host import PORT
from lab.scripted_client_driver import ScriptedClient
from socket_client import Client, decode_response, build_request

pytestmark = pytest.mark.unsanitized

E_INVALID, E_TOO_LARGE, E_BUSY = 2, 3, 8
MAX_CLIENTS = 4096
DESCRIPTOR_LIMIT = 8192

needs_descriptors = pytest.mark.skipif(resource.getrlimit(resource.RLIMIT_NOFILE)[1]
                                       < DESCRIPTOR_LIMIT,
                                       reason="the hard limit on descriptors is too low")


@pytest.fixture
def start_limited_agent(create_lab):
    """start_limited_agent(megabytes, cpu_s, *flags) returns a two-host lab and its first node."""
    nodes = []

    def start_agent(megabytes=64, cpu_s=20, *flags):
        lab = create_lab(2)
        node = Cluster(lab)[0]
        node.agent = node.host.start(
            "prlimit", f"--data={megabytes << 20}", f"--cpu={cpu_s}", get_rollcall_path(), "agent",
            "--name", node.name, "--bind", node.host.get_endpoint(), "--key-file",
            lab.directory / "key",
            *flags)
        node.run("wait", "--nodes", 1)
        nodes.append(node)
        return lab, node

    yield start_agent
    for node in nodes:
        process = Path("/proc", str(node.agent.pid))
        peak_kb = int((process / "status").read_text().split("VmHWM:")[1].split()[0])
        cpu_ns = int((process / "schedstat").read_text().split()[0])
        print(f"\nthe agent: {peak_kb / 1024:.0f} MB at the peak, {cpu_ns / 1e9:.2f} s of CPU")


def get_counters(client):
    report = client.send_request(build_request("getStatus = void"))["statusReport"]
    return {counter["name"]: int(counter["value"]) for counter in report["counters"]}


def get_rejection(node, text):
    with Client(node) as client:
        refused = client.send_request(build_request(text))["refused"]
    return f"{refused['objection']}: {refused['text']}"


@contextlib.contextmanager
def connect_max_clients(node):
    with contextlib.ExitStack() as stack:
        yield [stack.enter_context(Client(node)) for _ in range(MAX_CLIENTS)]


def test_worker_fields_are_accepted_at_each_size_limit_and_rejected_above(start_limited_agent):
    lab, node = start_limited_agent()
    client = ScriptedClient(lab, node.host)
    for build_fields, limit in [(lambda size: ("name", "n" * size), 128),
                                (lambda size: ("group", "g" * size), 128),
                                (lambda size: ("k", "v" * (size - 3)), 512),
                                (lambda size: ("group", "g", "size", size), 400_000)]:
        response = client.send_request("register", *build_fields(limit + 1))
        assert response.startswith(f"error {E_TOO_LARGE} ") and f"limit is {limit}" in response
        client.run_command("register", *build_fields(limit))
        client.run_command("leave")
    client.run_command("register")
    assert client.send_request("promise", 9).startswith(f"error {E_INVALID} ")
    client.run_command("promise", 10)


@pytest.mark.parametrize("days, is_allowed", [(30, True), (31, False), (50, False)])
def test_launch_timeout_is_limited_to_30_days(start_limited_agent, days, is_allowed):
    lab, node = start_limited_agent()
    client = ScriptedClient(lab, node.host, env={"ROLLCALL_LAUNCH_TIMEOUT": f"{days * 24}h"})
    response = client.send_request("register", "group", "g", "size", 2)
    assert response.isdigit() if is_allowed else response.startswith(
        f"error {E_TOO_LARGE} "), response


def test_missing_ranks_are_limited_to_one_million(start_limited_agent):
    lab, node = start_limited_agent()
    for group, size in ("a", 400_000), ("b", 400_000), ("c", 200_000):
        ScriptedClient(lab, node.host).run_command("register", "group", group, "size", size)
    client = ScriptedClient(lab, node.host)
    response = client.send_request("register", "group", "d", "size", 1)
    assert response.startswith(f"error {E_BUSY} ") and "1000000" in response
    lab.wait_until(lambda: node.run_json("status")["workers"]["missing"] == 1_000_000, timeout=60)
    client.run_command("register", "group", "c", "rank", 0)


def test_only_recent_exited_workers_are_retained_and_every_exit_is_reported(start_limited_agent):
    lab, node = start_limited_agent()
    node.start_watcher()
    lab.wait_until(lambda: node.synced)
    ScriptedClient(lab, node.host).run_command("churn", 2000)
    lab.wait_until(lambda: len(node.get_events("left")) == 2000)
    assert 896 <= node.run_json("status")["workers"]["left"] <= 1025


@needs_descriptors
def test_full_node_rejects_the_next_worker(start_limited_agent):
    # Nearly all of the 900 MB is worker thread stacks, which are mostly not resident.
    lab, node = start_limited_agent(900, 60)
    generator = ScriptedClient(lab, node.host, wrapper=["prlimit", f"--nofile={DESCRIPTOR_LIMIT}"])
    generator.send_command("crowd", 2048)
    assert generator.read_response(timeout=120) == ""
    response = generator.send_request("register")
    assert response.startswith(f"error {E_BUSY} ") and "2048 on a node" in response
    assert node.run_json("status")["workers"]["alive"] == 2048


@pytest.mark.slow
def test_full_cluster_rejects_the_next_worker_and_lists_all_members(start_limited_agent):
    nodes, workers = 1000, 400
    lab, node = start_limited_agent(200, 120, "--join", "n1:20000")
    lab.faults.block_traffic("tcp")
    other = lab.hosts[1]
    generator = other.start(get_built_path("tools/bench/virtual_peers"), other.address,
                            node.host.address, PORT,
                            lab.directory / "key", nodes, workers)

    def is_full():
        assert generator.running and node.agent.running
        lab.record_for(0.5)
        return node.run_json("status")["workers"]["alive"] == 400_000

    lab.wait_until(is_full, lambda: str(node.run_json("status")["workers"]), timeout=600)
    client = ScriptedClient(lab, node.host)
    start_time = time.monotonic()
    response = client.send_request("register")
    rejection_time = time.monotonic()
    assert response.startswith(f"error {E_BUSY} ") and "400000 in the cluster" in response
    assert client.send_request("members") == str(400_000 + nodes + 1)
    print(
        f"\nthe rejection: {rejection_time - start_time:.3f} s; "
        f"a snapshot: {time.monotonic() - rejection_time:.3f} s")
    for number in range(nodes):
        epid = (number + 1) << 16
        assert client.send_request("check", "epid", epid) == "alive"


def test_request_over_a_limit_is_rejected_with_the_limit(start_limited_agent):
    _, node = start_limited_agent()
    for text, limit in [(f'changeTags = (set = [(key = "k", value = "{"v" * 510}")])', "512"),
                        (f'send = (topic = "{"t" * 65}", text = "")', "64"),
                        (f'send = (topic = "t", text = "{"x" * 961}")', "960"),
                        ("ping = (timeoutMs = 60001)", "1m"),
                        ("keyCommand = (timeoutMs = 600001)", "10m")]:
        response = get_rejection(node, text)
        assert response.startswith("tooLarge") and limit in response
    with Client(node) as client:
        client.send(struct.pack("<I", 65_537))
        assert client.read() is None
    assert list(node.get_members()) == ["n0"]


def test_ninth_key_is_rejected(start_limited_agent):
    lab, node = start_limited_agent()
    for number in range(2, 10):
        node.run("key", "new", lab.directory / f"{number}.key")
        added = node.run("key", "add", lab.directory / f"{number}.key", check=number < 9)
    assert added.returncode != 0 and "8 keys" in added.stderr


def test_seventeenth_scraper_evicts_the_oldest(start_limited_agent):
    _, node = start_limited_agent(64, 20, "--metrics", "127.0.0.1:9100")
    with contextlib.ExitStack() as stack:
        scrapers = [stack.enter_context(node.host.create_socket(socket.AF_INET, socket.SOCK_STREAM))
                    for _ in range(17)]
        for scraper in scrapers:
            scraper.settimeout(20)
            scraper.connect(("127.0.0.1", 9100))
        assert scrapers[0].recv(1) == b""
        scrapers[1].sendall(b"GET /metrics HTTP/1.1\r\n\r\n")
        assert scrapers[1].recv(15) == b"HTTP/1.1 200 OK"


@pytest.mark.parametrize("requests, burst", [
    ([f'changeTags = (set = [(key = "k", value = "{value}")])' for value in "ab"], 50_000),
    ([f'send = (topic = "t", text = "{"x" * 960}")'], 1000)], ids=["tags", "messages"])
def test_requests_over_the_rate_limit_are_rejected_and_none_is_lost(start_limited_agent, requests,
                                                                    burst):
    _, node = start_limited_agent()
    with Client(node) as client:
        events = get_counters(client)["events"]
        client.send(build_request('forget = "nobody"') + build_request(requests[-1]))
        _, done_response = client.read(), client.read()
        responses = []
        while set(responses) <= {done_response} and len(responses) < 2 * burst:
            client.send(b"".join(map(build_request, requests)) * 100)
            responses += [client.read() for _ in range(100 * len(requests))]
        request_count = 1 + next(index for index, response in enumerate(responses)
                                 if response != done_response)
        assert (request_count >= burst
                and decode_response(responses[request_count - 1])["refused"]["objection"] == "busy")
        assert get_counters(client)["events"] - events >= request_count


def test_callback_reports_agent_lost_when_the_client_limit_rejects_a_watch(start_limited_agent):
    lab, node = start_limited_agent()
    client = ScriptedClient(lab, node.host)
    client.run_command("self")
    resource.prlimit(node.agent.pid, resource.RLIMIT_NOFILE, (128, 128))
    with contextlib.ExitStack() as stack:
        for _ in range(128):
            last = stack.enter_context(Client(node))
        assert decode_response(last.read())["refused"]["objection"] == "busy"
        node.pause()  # so that the rejection arrives after the call has returned
        client.run_command("subscribe")
        node.resume()
        client.wait_for_callback("agent-lost")
    client.wait_for_callback("synced")
    assert len(client.get_callbacks("agent-lost")) == 1


@needs_descriptors
def test_all_clients_can_have_an_incomplete_maximum_size_request(start_limited_agent):
    _, node = start_limited_agent(640)
    with connect_max_clients(node) as (requester, *partial_senders):
        for client in partial_senders:
            client.send(struct.pack("<I", 65_536) + bytes(65_535))
        assert "reached its client limit" in node.run("members", check=False).stderr
        assert get_counters(requester)["clients"] == MAX_CLIENTS
        partial_senders[-1].send(b"\0")
        assert "refused" in decode_response(partial_senders[-1].read())


@needs_descriptors
def test_stopped_subscribers_share_one_queue_limit_and_each_receives_a_gap(start_limited_agent):
    _, node = start_limited_agent(400, 60)
    with connect_max_clients(node) as (sender, reader, *stopped):
        for client in reader, *stopped:
            client.send(build_request("subscribe = (view = false)"))
        for client in reader, *stopped:
            client.read()
        for _ in range(100):
            sender.send(build_request(f'send = (topic = "t", text = "{"x" * 960}")') * 10)
            for _ in range(10):
                assert sender.read() and b"x" * 960 in reader.read()
        final_counters = get_counters(sender)
        assert (final_counters["gaps"] == len(stopped)
                and final_counters["queued_client_bytes"] < 140 << 20)
        while b"x" * 960 in (message := stopped[-1].read()):
            pass
        assert decode_response(message)["event"]["type"] == "gap"


@needs_descriptors
def test_clients_that_read_no_responses_share_one_queue_limit(start_limited_agent):
    lab, node = start_limited_agent(640, 60)
    with Client(node) as requester, contextlib.ExitStack() as stack:
        requester.send(build_request("getStatus = void"))
        count = 700_000 // len(requester.read())
        non_reading = [stack.enter_context(Client(node)) for _ in range(1500)]
        for client in non_reading:
            client.send(build_request("getStatus = void") * count)
        lab.wait_until(lambda: get_counters(requester)["clients"] < 1000, timeout=60)
        assert get_counters(requester)["queued_client_bytes"] <= 256 << 20
