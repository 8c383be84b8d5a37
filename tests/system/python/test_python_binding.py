"""Runs each `check_` function of scenarios/ in its own interpreter, beside a real agent.

ROLLCALL_PYTHON selects another interpreter than that of the tests.
"""

import os
import re
import signal
import sys
from pathlib import Path

import pytest

from lab import get_site_packages

pytestmark = pytest.mark.unsanitized

PYTHON = os.environ.get("ROLLCALL_PYTHON", sys.executable)
SCENARIO_DIRECTORY = Path(__file__).with_name("scenarios")
SCENARIOS = [f"{file.stem}.{name}" for file in sorted(SCENARIO_DIRECTORY.glob("*.py"))
             for name in re.findall(r"^def (check_\w+)", file.read_text(), re.MULTILINE)]


def start_function(node, function):
    """Development mode reports leaked resources and corrupted memory on standard error."""
    return node.host.start(
        PYTHON, "-X", "dev", "-W", "ignore:This process:DeprecationWarning", "-c",
        f"import {function.split('.')[0]}; {function}()",
        env={"PYTHONPATH": f"{get_site_packages()}:{SCENARIO_DIRECTORY}",
             "PYTHONDONTWRITEBYTECODE": 1,
             "PYTHONUNBUFFERED": 1, "AGENT_PID": node.agent.pid})


@pytest.fixture
def cluster(create_cluster):
    return create_cluster(1, "--expect-nodes", 1)


@pytest.fixture
def node(cluster):
    return cluster[0]


@pytest.mark.parametrize("function", SCENARIOS)
def test_scenario(node, function):
    process = start_function(node, function)
    assert (process.wait(60), process.stderr) == (0, "")


@pytest.mark.parametrize("has_failure", [False, True])
def test_interpreter_exits_with_its_own_status_while_calls_are_blocked(cluster, node, has_failure):
    function = "raise_while_blocked" if has_failure else "return_while_blocked"
    process = start_function(node, f"processes.{function}")
    assert process.wait() == int(has_failure)
    assert process.stderr.splitlines()[-1:] == ["RuntimeError: expected"] * has_failure
    verdict = "failed" if has_failure else "left"
    (event,) = cluster.wait_for_event(verdict, "n0/w", [node])
    assert event["exit_code"] == int(has_failure)


def test_ctrl_c_ends_the_documented_loop(node):
    process = start_function(node, "processes.print_events")
    process.wait_for_output("synced")
    process.signal(signal.SIGINT)
    assert process.wait() == -signal.SIGINT
    assert process.stderr.endswith("KeyboardInterrupt\n")


def test_a_partition_raises_no_quorum_and_then_excluded_until_rejoin(create_cluster):
    cluster = create_cluster(3, "--expect-nodes", 3, "--fail-after", "500ms")
    process = start_function(cluster[2], "agreement.survive_partition")
    process.wait_for_output("admitted")
    with cluster.faults.partition_network(cluster[2].host):
        process.wait_for_output("no quorum")
        cluster[0].run("epoch", "--group", "g", "--after", process.stdout.split()[1])
    assert (process.wait(), process.stderr) == (0, "")


def test_a_check_can_require_one_network(create_cluster):
    cluster = create_cluster(2, "--iface", "eth0,eth1", "--fail-after", "500ms", interfaces=2,
                             start=False)
    for node in cluster:
        node.start("--bind", ":7950")
    cluster.wait_for_convergence()
    cluster.lab.wait_until(lambda: cluster[0].get_members()["n1"]["rails"].get("udp/eth1") == "up")
    process = start_function(cluster[0], "calls.observe_network_failure")
    process.wait_for_output("watching")
    with cluster.faults.set_link_down(cluster[1].host, interface=1):
        process.wait_for_output("down")
    assert (process.wait(), process.stderr) == (0, "")
