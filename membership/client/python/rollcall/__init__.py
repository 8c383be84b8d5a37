"""rollcall's client library: which peer died, and what do the survivors do now?

    with rollcall.Client() as client:
        client.register(tags={"role": "reco"})
        for event in client.watch():
            ...

docs/python.md is the manual.
"""

from . import _native
from ._client import NO_RANK, Client
from ._errors import (
    BusyError, ClosedError, ClusterMismatchError, ClusterSizeUnknownError, Error, ExcludedError,
    InvalidArgumentError, NameTakenError, NoAgentError, NoQuorumError, NotMemberError,
    OpMismatchError, ProtocolError, RankTakenError, ResourceError, SizeConflictError, TimeoutError,
    TooLargeError, WrongStateError,
)
from ._lock import Lock
from ._program import get_program_path
from ._records import (
    Agreed, Epoch, EpochMember, EpochState, Event, EventType, Member, Op, Rails, Reason, SelfStatus,
    State, Straggler, StragglerReport,
)
from ._watch import Subscription, Watch

__version__ = _native.get_version()

__all__ = [
    "NO_RANK", "Agreed", "BusyError", "Client", "ClosedError", "ClusterMismatchError",
    "ClusterSizeUnknownError", "Epoch", "EpochMember", "EpochState", "Error", "Event", "EventType",
    "ExcludedError", "InvalidArgumentError", "Lock", "Member", "NameTakenError", "NoAgentError",
    "NoQuorumError", "NotMemberError", "Op", "OpMismatchError", "ProtocolError", "Rails",
    "RankTakenError", "Reason", "ResourceError", "SelfStatus", "SizeConflictError", "State",
    "Straggler", "StragglerReport", "Subscription", "TimeoutError", "TooLargeError", "Watch",
    "WrongStateError", "get_program_path",
]

# Tracebacks and pickles then have the public names.
for _name in __all__:
    if _name.endswith("Error"):
        globals()[_name].__module__ = __name__
