"""Epochs, `agree`, spares and locks."""

import gc

import rollcall
from assertions import BackgroundCall, expect_error, register_rank, wait_until
from rollcall import EpochState, Op


def check_every_field_of_an_epoch():
    clients = [register_rank(rank, 3) for rank in range(3)]
    clients[0].set_min_size(3)
    first = clients[2].wait_for_epoch()
    assert first == rollcall.Epoch(
        first.number, EpochState.ACTIVE, "g", group_size=3, index=2, rank=2, members=tuple(
            rollcall.EpochMember(f"n0/r{client.rank}", client.handle, "n0", "198.18.0.1:7950",
                                 client.rank, since_epoch=first.number) for client in clients))
    assert clients[2].get_epoch_number() == first.number
    with expect_error(rollcall.TimeoutError):
        clients[2].wait_for_epoch(first.number, timeout=-1)
    clients[1].leave()
    second = clients[2].wait_for_epoch(first.number, timeout=float("inf"))
    assert (second.state, second.index, second.rank) == (EpochState.UNDERSIZED, 1, 2)
    assert second.members == first.members[::2]
    with rollcall.Client() as observer:
        observer.observe_group("g")
        observed = observer.wait_for_epoch()
    assert (observed.index, observed.rank, observed.members) == (None, None, second.members)


def check_each_operation_and_a_resumed_round():
    first, second = register_rank(0, 2), register_rank(1, 2)
    members = first.wait_for_epoch().members
    for op, expected in {Op.AND: 2, Op.OR: -1, Op.MIN: -5, "max": 6, Op.SUM: 1}.items():
        call = BackgroundCall(second.agree, op, -5)
        agreed = first.agree(op, 6)
        assert agreed.value == call.get_result().value == expected, op
        assert agreed.epoch.members is members  # converted once for each epoch
    with expect_error(rollcall.TimeoutError):
        first.agree(Op.SUM, 2**63 - 1, timeout=0)
    assert second.agree(Op.SUM, 1).value == first.agree(Op.MIN, 0).value == -2**63
    call = BackgroundCall(second.agree, Op.MIN, 0)
    with expect_error(rollcall.OpMismatchError, "different operations"):
        first.agree(Op.MAX, 0)
    with expect_error(rollcall.OpMismatchError):
        call.get_result()


def check_a_spare_takes_a_vacant_rank():
    first, second, spare = register_rank(0, 2), register_rank(1, 2), rollcall.Client()
    first.wait_for_epoch()
    spare.register(name="spare", group="g", spare=True)
    with expect_error(rollcall.TimeoutError, "still a spare"):
        spare.wait_for_epoch(timeout=0.02)
    second.leave()
    assert spare.wait_for_epoch().rank == spare.rank == 1


def check_different_sizes_conflict():
    clients = [register_rank(0, 3), register_rank(1, 2)]
    with expect_error(rollcall.SizeConflictError):
        clients[0].wait_for_epoch(timeout=20)


def check_a_lock_has_one_holder_and_outlives_its_client():
    with rollcall.Client() as first:
        lock = first.acquire_lock("a")
        first.acquire_lock("unreferenced")
    gc.collect()
    second = rollcall.Client()
    with lock:
        assert lock.is_held() and lock.name == "a"
        for name in ("a", "unreferenced"):
            with expect_error(rollcall.TimeoutError):
                second.acquire_lock(name, timeout=0)
    assert not lock.is_held()
    lock.release()
    assert second.acquire_lock("a", timeout=20).token > lock.token


def survive_partition():
    client = register_rank(0, 1)
    first = client.wait_for_epoch()
    print("admitted", first.number)
    wait_until(lambda: client.wait_for_epoch().state is EpochState.BLOCKED)
    with expect_error(rollcall.NoQuorumError, "no quorum"):
        client.wait_for_epoch(first.number, timeout=0.01)
    print("no quorum")
    with expect_error(rollcall.ExcludedError):
        client.wait_for_epoch(first.number)
    client.rejoin()
    assert client.wait_for_epoch().members[0].since_epoch > first.number
