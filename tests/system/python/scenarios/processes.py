"""fork, multiprocessing and interpreter exit."""

import multiprocessing
import os
import pickle
import posix
import sys

import rollcall
from assertions import (
    BackgroundCall, expect_error, open_synced_watch, read_until, register_rank, stop_agent,
    wait_until_blocked,
)
from rollcall import EventType, State


def check_a_forked_child_can_check_and_cannot_disturb_its_parent():
    client = register_rank(0, 1)
    watch, lock = open_synced_watch(client), client.acquire_lock("a")
    client.subscribe(lambda event: None)

    def run_child():
        assert client.check_rank(0) is State.ALIVE and not lock.is_held()
        for call in (client.get_members, watch.read_event, client.leave):
            with expect_error(rollcall.WrongStateError, "open a new client after fork"):
                call()
        lock.release()
        client.close()
        rollcall.Client().register(name="child")

    child = multiprocessing.get_context("fork").Process(target=run_child)
    child.start()
    child.join()
    assert child.exitcode == 0
    assert read_until(watch, EventType.LEFT).member.name == "n0/child"
    assert client.check_rank(0) is State.ALIVE and lock.is_held()
    assert pickle.loads(pickle.dumps(os._exit)) is os._exit


def register_and_exit(name, connection, status):
    with rollcall.Client() as client:
        client.register(name=name)
    connection.send("registered")
    connection.recv()
    if status is None:
        posix._exit(0)  # bypasses the package's hook
    sys.exit(status)


def exit_children_unobserved():
    """Each child is reaped while the agent is stopped, so only the child can give its status."""
    children = []
    for method, status in [("fork", 0), ("fork", 3), ("fork", None), ("spawn", 0),
                           ("forkserver", 0)]:
        context = multiprocessing.get_context(method)
        connection, child_connection = context.Pipe()
        child = context.Process(target=register_and_exit,
                                args=(f"{method}-{status}", child_connection, status))
        child.start()
        children.append((child, connection))
    for _, connection in children:
        connection.recv()
    with stop_agent():
        for child, connection in children:
            connection.send("exit")
            child.join()


def return_while_blocked():
    """Leaves open watches, a held lock, a busy callback and daemon threads in calls."""
    global client
    client = rollcall.Client()
    client.register(name="w", group="g", rank=0, group_size=2)
    client.acquire_lock("a")
    client.subscribe(lambda event: [print(event) for _ in range(1000)])

    def poll_watch(watch):
        while True:
            watch.read_event(0.0001)

    BackgroundCall(poll_watch, client.watch())
    for call in [BackgroundCall(list, client.watch()), BackgroundCall(client.wait_for_epoch),
                 BackgroundCall(client.acquire_lock, "a")]:
        wait_until_blocked(call)


def raise_while_blocked():
    return_while_blocked()
    raise RuntimeError("expected")


def print_events():
    with rollcall.Client() as client:
        client.register(tags={"role": "reco"})
        for event in client.watch():
            print(event.type)
