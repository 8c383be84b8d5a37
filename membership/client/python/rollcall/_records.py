"""The library's values. Enumerators are in the order of rollcall.h, fields in that of records.c."""

from __future__ import annotations

import enum
from dataclasses import dataclass, field


class _NamedEnum(str, enum.Enum):
    """Each member equals, and prints as, its name on the command line."""

    def __str__(self) -> str:
        return str.__str__(self)


class State(_NamedEnum):
    """A member's state. `is_gone` says whether to stop waiting for it."""

    UNKNOWN = "unknown"  # no such member, or the agent is down, stalled or isolated
    MISSING = "missing"  # on the roster, and never seen
    ALIVE = "alive"
    SUSPECT = "suspect"
    FAILED = "failed"
    LEFT = "left"
    RAIL_DOWN = "rail-down"  # only from a check: live, but a required rail is down

    def __init__(self, value: str) -> None:
        self.is_gone = value in ("failed", "left", "rail-down")


class Reason(_NamedEnum):
    """Why a node (the first four) or a worker is suspect or gone."""

    CRASHED = "crashed"
    UNREACHABLE = "unreachable"
    STALLED = "stalled"
    RESTARTED = "restarted"
    EXITED = "exited"
    LAUNCH_FAILED = "launch-failed"
    HUNG = "hung"
    AGENT_LOST = "agent-lost"
    NODE_FAILED = "node-failed"


class EventType(_NamedEnum):
    """The types before MESSAGE have a member."""

    JOINED = "joined"
    SUSPECT = "suspect"
    CLEARED = "cleared"
    FAILED = "failed"
    LEFT = "left"
    RECOVERED = "recovered"
    UPDATED = "updated"
    RAIL = "rail"
    MESSAGE = "message"
    ISOLATED = "isolated"
    CONNECTED = "connected"
    GAP = "gap"  # the reader fell behind, and messages may be lost
    SYNCED = "synced"  # the reader is up to date, at first or again
    AGENT_LOST = "agent-lost"  # the connection to the local agent closed


class EpochState(_NamedEnum):
    ACTIVE = "active"
    UNDERSIZED = "undersized"  # fewer members than the group's minimum size
    BLOCKED = "blocked"  # this node has no quorum, so others may have a later epoch


class Op(_NamedEnum):
    """A reduction of signed 64-bit integers. SUM wraps modulo 2**64."""

    AND = "and"
    OR = "or"
    MIN = "min"
    MAX = "max"
    SUM = "sum"


class Rails(enum.IntFlag):
    """The rails that a check requires. Client.find_rail() gives the flag of one network."""

    ANY = 0
    UDP = 1
    PSM2 = 2


class SelfStatus(enum.IntFlag):
    """Error conditions of the calling process. It is false if there are none."""

    OK = 0
    NO_AGENT = 1  # its agent is down or stalled
    ISOLATED = 2  # its node can reach no other node
    FAILED = 4  # the worker is marked as failed
    WAS_FAILED = 8  # now or earlier: its peers may have continued without it


@dataclass(frozen=True)
class Member:
    """A node or a worker."""

    name: str  # "n1" or "n1/reco"
    handle: int
    is_worker: bool
    state: State
    reason: Reason | None
    since: float  # Unix time
    detail: str  # why it is missing or failed to launch
    tags: dict[str, str] = field(hash=False)

    # Of a node.
    address: str
    rails: dict[str, bool] = field(hash=False)  # whether "udp", "udp/ib0" or "psm2" is up

    # Of a worker.
    node: str
    group: str
    rank: int | None
    pid: int | None
    epid: int | None
    exit_code: int | None
    signal: int | None
    oom: bool  # the kernel killed it for memory


@dataclass(frozen=True)
class Event:
    type: EventType
    time: float  # Unix time
    member: Member | None  # as it is after the event

    # Of EventType.RAIL.
    rail: str  # a key of Member.rails
    is_rail_up: bool

    # Of a message.
    sender: str
    topic: str
    text: str


@dataclass(frozen=True)
class Straggler:
    """A worker that is behind another of its group."""

    member: Member
    step: int
    leading_step: int  # the highest in its group
    is_waiting: bool


@dataclass(frozen=True)
class StragglerReport:
    stragglers: tuple[Straggler, ...]  # by group, and then the furthest behind first
    waiting_count: int  # of all workers, behind or not
    is_complete: bool  # false if a rank is missing or its node is silent


@dataclass(frozen=True)
class EpochMember:
    name: str  # "n1/reco"
    handle: int
    node: str
    address: str  # of the node's agent: "192.0.2.1:7950" or "[2001:db8::1]:7950"
    rank: int  # constant while it is a member
    since_epoch: int  # the epoch that admitted it


@dataclass(frozen=True)
class Epoch:
    """One of a group's numbered memberships, which are the same on every node."""

    number: int  # rises, and may jump
    state: EpochState
    group: str
    group_size: int | None  # as at launch
    index: int | None  # the caller's, in `members`; None for an observer
    rank: int | None  # the caller's; None for an observer
    members: tuple[EpochMember, ...]  # in rank order


@dataclass(frozen=True)
class Agreed:
    """The outcome of a round, which is the same at every member that returns from it."""

    value: int
    epoch: Epoch
