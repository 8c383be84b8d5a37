"""The command line of rollcall-sim. tests/simulation has the scenarios' properties."""

import json
import subprocess

import pytest

from lab import get_built_path


def run_simulator(*arguments):
    # Each host with all services needs a descriptor, so the soft limit must be raised.
    return subprocess.run(["prlimit", "--nofile=16:", get_built_path("tools/rollcall-sim"),
                           "--json", *arguments], capture_output=True, text=True)


@pytest.mark.parametrize("arguments, host_count, other_hosts_run", [
    ("--scenario crash --nodes 40", 40, None),
    ("--scenario crash --nodes 40 --service-hosts 50", 40, None),
    ("--scenario crash --nodes 40 --service-hosts 3", 3, "engine"),
    ("--scenario workers --nodes 101", 4, "engine, record publisher"),
    ("--scenario epochs --nodes 40 --service-hosts 3", 0, "engine, group service"),
])
def test_output_names_the_components_that_ran(arguments, host_count, other_hosts_run):
    process = run_simulator(*arguments.split())
    assert process.returncode == 0, process.stderr
    outcome = json.loads(process.stdout)
    assert outcome["hosts_with_all_services"] == host_count
    assert outcome["other_hosts_run"] == other_hosts_run


def test_agreement_scenario_rejects_hosts_without_services():
    process = run_simulator("--scenario", "agreement", "--nodes", "5", "--service-hosts", "4")
    assert process.returncode == 1 and "--service-hosts" in process.stderr
