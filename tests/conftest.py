"""Fixtures for tests of real processes on the hosts of tools/lab."""

import contextlib

import pytest

from lab import Cluster, Lab, enter_sandbox
from lab.psm2 import has_libpsm2

LABS = pytest.StashKey[list]()


@pytest.hookimpl(tryfirst=True)
def pytest_cmdline_main():
    enter_sandbox()


@pytest.hookimpl(hookwrapper=True)
def pytest_runtest_makereport(item, call):
    report = (yield).get_result()
    if report.failed and call.when != "teardown":
        for lab in item.stash.get(LABS, []):
            report.sections.append(("last output on the hosts", lab.format_report()))


@pytest.fixture
def create_lab(request):
    """create_lab(host_count, **options) returns a Lab that is closed after the test."""
    labs = request.node.stash.setdefault(LABS, [])
    with contextlib.ExitStack() as stack:
        def create(host_count, **options):
            if options.get("psm2") and not has_libpsm2():
                pytest.skip("libpsm2 is not installed")
            labs.append(stack.enter_context(Lab(host_count, **options)))
            return labs[-1]

        yield create


@pytest.fixture
def create_cluster(create_lab):
    """create_cluster(host_count, *agent_flags, **lab_options) returns a converged Cluster.

    With start=False, no agent is started.
    """
    def create(host_count, *flags, start=True, **options):
        cluster = Cluster(create_lab(host_count, **options), *flags)
        if start:
            cluster.start_and_converge()
        return cluster

    return create
