"""Watches as iterators, asynchronous iterators and descriptors, and subscriptions."""

import os
import queue
import select
import signal
import sys
import threading

import rollcall
from assertions import (
    TIMEOUT_S, BackgroundCall, expect_error, open_synced_watch, read_until, wait_until,
    wait_until_blocked,
)
from rollcall import EventType


def check_iteration_has_one_reader_and_ends_at_close():
    client = rollcall.Client()
    with client.watch() as watch:
        assert [next(watch).type, next(watch).type] == [EventType.JOINED, EventType.SYNCED]
        assert watch.read_event(0.01) is None
        reader = BackgroundCall(list, watch)
        wait_until_blocked(reader)
        with expect_error(rollcall.WrongStateError, "one watch for each reader"):
            watch.read_event(0)
    assert reader.get_result() == []


def check_select_and_a_lost_agent():
    client = rollcall.Client()
    watch = open_synced_watch(client)
    assert watch.read_event(0) is None and select.select([watch], [], [], 0)[0] == []
    os.kill(int(os.environ["AGENT_PID"]), signal.SIGKILL)
    assert select.select([watch], [], [], TIMEOUT_S)[0] == [watch]
    assert read_until(watch, EventType.AGENT_LOST).member is None
    wait_until(lambda: client.check_self() == rollcall.SelfStatus.NO_AGENT)


def check_async_for_shares_the_loop_and_survives_cancellation():
    import asyncio

    async def collect_texts(watch, texts):
        async for event in watch:
            texts.put_nowait(event.text)

    async def run_scenario(client):
        descriptor_count = len(os.listdir("/proc/self/fd"))
        for close_watch in (lambda: watch.close(), lambda: BackgroundCall(watch.close)):
            async with open_synced_watch(client) as watch:
                with expect_error(asyncio.TimeoutError):
                    await asyncio.wait_for(watch.__anext__(), 0.01)
                texts = asyncio.Queue()
                reader = asyncio.create_task(collect_texts(watch, texts))
                for text in "ab":
                    client.send("topic", text)
                    assert await texts.get() == text
                close_watch()
                await reader
        wait_until(lambda: len(os.listdir("/proc/self/fd")) == descriptor_count)
        assert threading.active_count() <= 2

    with rollcall.Client() as client:
        asyncio.run(asyncio.wait_for(run_scenario(client), TIMEOUT_S), debug=False)


def check_a_backlog_of_events_does_not_starve_other_tasks():
    import asyncio

    async def count_events_until_another_task_runs(watch):
        task = asyncio.create_task(asyncio.sleep(0))
        event_count = 0
        async for event in watch:
            event_count += 1
            if task.done() or event.type == EventType.SYNCED:
                return event_count

    with rollcall.Client() as client:
        client.register(group="g", rank=0, group_size=500, launch_timeout=0.001)
        client.wait_for_group()
        watch = client.watch()
        next(watch)
        assert asyncio.run(count_events_until_another_task_runs(watch), debug=False) < 200


def check_a_subscription_continues_after_an_exception_and_may_close_itself():
    events, errors = queue.Queue(), []
    sys.excepthook = lambda *details: errors.append(details[1])

    def handle_event(event):
        if event.text == "raise":
            raise RuntimeError("expected")
        if event.text == "close":
            client.close()
        events.put(event.text or event.type)

    client = rollcall.Client()
    with client.subscribe(handle_event):
        assert [events.get(timeout=TIMEOUT_S) for _ in range(2)] == ["joined", "synced"]
        with rollcall.Client() as sender:
            for text in ("raise", "a", "close", "too late"):
                sender.send("topic", text)
        assert [events.get(timeout=TIMEOUT_S) for _ in range(2)] == ["a", "close"]
    sys.excepthook = sys.__excepthook__
    assert events.empty() and list(map(str, errors)) == ["expected"]
    assert threading.active_count() == 1
