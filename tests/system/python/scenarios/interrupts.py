"""The GIL, Ctrl-C, and close() during or before a call."""

import contextlib
import os
import random
import signal
import sys
import threading
import time

import rollcall
from assertions import (
    BackgroundCall, expect_error, open_synced_watch, register_rank, stop_agent, wait_until_blocked,
)

# Each blocks for ever after create_blocked_client().
BLOCKING_CALLS = [
    lambda client: client.wait_for_group(),
    lambda client: client.wait_for_epoch(),
    lambda client: client.agree("sum", 1),
    lambda client: client.rejoin(),
    lambda client: client.acquire_lock("held"),
    lambda client: open_synced_watch(client).read_event(),
]


def create_blocked_client():
    client = register_rank(0, 2)
    client.acquire_lock("held")
    return client


@contextlib.contextmanager
def signal_when_blocked(signal_number):
    """The sending thread can run only if the blocked call has released the GIL."""
    def send_signal():
        wait_until_blocked(threading.main_thread())
        os.kill(os.getpid(), signal_number)

    sender = BackgroundCall(send_signal)
    yield
    sender.get_result()


def expect_ctrl_c(function, *arguments):
    """Also rejects a KeyboardInterrupt that was raised only after the call had failed."""
    with signal_when_blocked(signal.SIGINT):
        try:
            function(*arguments)
        except KeyboardInterrupt as interrupt:
            assert interrupt.__context__ is None, interrupt.__context__
        else:
            raise AssertionError("the call returned")


def check_ctrl_c_ends_each_blocking_call_and_the_client_stays_usable():
    expect_ctrl_c(rollcall.Client, "/tmp/absent", None)
    client = create_blocked_client()
    for call in BLOCKING_CALLS:
        expect_ctrl_c(call, client)
    peer = register_rank(1, 2)
    assert peer.agree("sum", 10).value == client.agree("sum", 100).value == 11  # it resumed


def check_ctrl_c_ends_a_wait_for_a_stalled_agent():
    client = register_rank(0, 1)
    start = time.monotonic()
    with stop_agent():
        for call in (rollcall.Client, client.get_members, lambda: client.send("a", "b"),
                     lambda: client.set_tag("a", "1"), lambda: client.set_tag("a", "2")):
            expect_ctrl_c(call)
    assert time.monotonic() - start < 10  # the timeout of each call
    client.set_tag("a", "3")
    assert client.get_member("n0/r0").tags == {"a": "3"}


def check_an_interrupted_waiter_gets_no_lock():
    client = rollcall.Client()
    with client.acquire_lock("a"):
        expect_ctrl_c(client.acquire_lock, "a")
    assert client.acquire_lock("a", timeout=20).is_held()


def check_a_signal_handler_may_use_or_close_the_blocked_client():
    client = create_blocked_client()
    signal.signal(signal.SIGUSR1, lambda *_: client.set_tag("a", "b") or register_rank(1, 2))
    with signal_when_blocked(signal.SIGUSR1):
        epoch = client.wait_for_epoch()
    assert client.get_member("n0/r0").tags == {"a": "b"}
    signal.signal(signal.SIGUSR1, lambda *_: client.close())
    with signal_when_blocked(signal.SIGUSR1), expect_error(rollcall.ClosedError, "is closed"):
        client.wait_for_epoch(epoch.number)


def check_close_ends_the_calls_of_other_threads():
    client = create_blocked_client()
    calls = [BackgroundCall(function, client) for function in BLOCKING_CALLS]
    for call in calls:
        wait_until_blocked(call)
    client.close()
    for call in calls:
        with expect_error(rollcall.ClosedError):
            call.get_result()


def check_every_call_after_close_raises():
    client = rollcall.Client()
    watch = client.watch()
    client.close()
    client.close()
    assert client.is_closed and list(watch) == []
    for call in (watch.fileno, watch.read_event, client.register, client.watch, client.check_self,
                 client.report_progress, client.get_members, client.get_epoch_number,
                 lambda: client.rank, lambda: client.check_rank(0), lambda: client.subscribe(print),
                 lambda: client.acquire_lock("a")):
        with expect_error(rollcall.ClosedError, "is closed"):
            call()


def check_close_races_with_running_calls():
    def repeat_call(function):
        with expect_error(rollcall.ClosedError):
            while True:
                function()

    sys.setswitchinterval(1e-5)
    generator = random.Random(1)
    for _ in range(30):
        client = rollcall.Client()
        watch = client.watch()
        calls = [BackgroundCall(repeat_call, function) for function in (
            client.check_self, client.get_members, client.watch, lambda: watch.read_event(0))]
        time.sleep(generator.random() / 500)
        for call in [BackgroundCall(client.close), BackgroundCall(client.close), *calls]:
            call.get_result()
