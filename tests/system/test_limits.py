"""Input over a limit is rejected within small memory and CPU time limits."""

import re

import pytest

from lab import get_rollcall_path

pytestmark = pytest.mark.unsanitized

PRLIMIT_PREFIX = ("prlimit", "--data=200000000", "--cpu=5")

OVER_LIMIT_CASES = [
    (("agent", "--join", "n[1-99999999999]"), "131,?072"),
    (("agent", "--join", "r[1-9999]b[1-9999]c[1-9999]"), "131,?072"),
    (("agent", "--hostfile", "/dev/zero"), "MiB"),
    (("agent", "--config", "/dev/zero"), "MiB"),
    (("agent", "--name", "x" * 10_000), "255"),
    (("wait", "--hosts", "n[1-99999999999]"), "131,?072"),
    (("tag", "key=" + "x" * 10_000), "512"),
    (("send", "topic", "x" * 10_000), "960"),
    (("send", "x" * 10_000, "text"), "64"),
    (("send", "topic", "x" * 100_000), "65536"),
    (("run", "--name", "x" * 10_000, "--", "true"), "128"),
]


@pytest.mark.parametrize("arguments, limit", OVER_LIMIT_CASES,
                         ids=lambda value: " ".join(value)[:30] if isinstance(value, tuple) else "")
def test_rejection_is_one_short_line_that_includes_the_limit(create_cluster, arguments, limit):
    cluster = create_cluster(1, start=False)
    node = cluster[0]
    if arguments[0] != "agent":
        node.host.start(*PRLIMIT_PREFIX, get_rollcall_path(), "agent", "--name", "n0")
        node.run("wait", "--nodes", 1)
    refused = node.host.run(*PRLIMIT_PREFIX, get_rollcall_path(), *arguments, check=False)
    (line,) = refused.stderr.splitlines()
    assert refused.returncode == 2 and len(line) < 400 and re.search(limit, line), line
    if arguments[0] != "agent":
        assert list(node.get_members()) == ["n0"]
