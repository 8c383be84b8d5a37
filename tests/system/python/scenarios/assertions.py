"""Assertions for the scenarios, which run without pytest on any Python from 3.9."""

import contextlib
import os
import signal
import threading
import time

import rollcall

TIMEOUT_S = 20


@contextlib.contextmanager
def expect_error(error_type, text=""):
    try:
        yield
    except BaseException as error:
        if type(error) is not error_type or text not in str(error):
            raise
    else:
        raise AssertionError(f"no {error_type.__name__} was raised")


def wait_until(condition):
    deadline = time.monotonic() + TIMEOUT_S
    while not (value := condition()):
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.005)
    return value


def read_until(watch, event_type, name=None):
    """Returns the next event of `event_type`, about the member `name` if that is given."""
    while True:
        event = watch.read_event(TIMEOUT_S)
        assert event, f"no {event_type} event"
        if event.type == event_type and (name is None or event.member.name == name):
            return event


def open_synced_watch(client):
    watch = client.watch()
    read_until(watch, rollcall.EventType.SYNCED)
    return watch


def register_rank(rank, group_size, **options):
    client = rollcall.Client()
    client.register(name=f"r{rank}", group="g", rank=rank, group_size=group_size, **options)
    return client


def read_state(task_id):
    """Returns the kernel's state letter of a process or a thread."""
    with open(f"/proc/{task_id}/stat") as file:
        return file.read().rpartition(")")[2].split()[0]


def wait_until_blocked(thread):
    """Requires several samples, as a thread also sleeps while it waits for the GIL."""
    wait_until(lambda: all(time.sleep(0.005) or read_state(thread.native_id) == "S"
                           for _ in range(4)))


class BackgroundCall(threading.Thread):
    def __init__(self, function, *arguments):
        super().__init__(daemon=True)
        self._call = lambda: function(*arguments)
        self._result = self._error = None
        self.start()

    def run(self):
        try:
            self._result = self._call()
        except BaseException as error:
            self._error = error

    def get_result(self):
        self.join(TIMEOUT_S)
        assert not self.is_alive(), "the call did not return"
        if self._error:
            raise self._error
        return self._result


@contextlib.contextmanager
def stop_agent():
    pid = int(os.environ["AGENT_PID"])
    os.kill(pid, signal.SIGSTOP)
    wait_until(lambda: read_state(pid) == "T")
    try:
        yield
    finally:
        os.kill(pid, signal.SIGCONT)
