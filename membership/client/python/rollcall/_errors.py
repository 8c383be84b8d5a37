"""An exception type for each error code of the C library."""

import builtins


class Error(Exception):
    """The base of the package's exceptions. The message is one line with the cause and the fix."""


class InvalidArgumentError(Error, ValueError):
    """An argument has a value that is not allowed."""


class TooLargeError(InvalidArgumentError):
    """A name, the tags or a message exceeds its limit."""


class NameTakenError(Error):
    """A live worker of this node has the name."""


class RankTakenError(Error):
    """A live worker of this node has the rank."""


class NoAgentError(Error, ConnectionError):
    """No agent was reachable before the timeout."""


class TimeoutError(Error, builtins.TimeoutError):
    """The timeout expired."""


class NoQuorumError(TimeoutError):
    """The timeout expired while this node had no quorum."""


class BusyError(Error):
    """A rate or count limit was reached; retry later."""


class WrongStateError(Error):
    """The client has no worker, already has one, or belongs to the parent process."""


class ClosedError(WrongStateError):
    """The object was closed before or during the call."""


class ProtocolError(Error):
    """The server is not an agent of this release."""


class ResourceError(Error):
    """The process is out of memory, descriptors or threads."""


class ExcludedError(Error):
    """An epoch dropped the worker; see Client.rejoin()."""


class NotMemberError(Error):
    """The client has no worker or no group, or another worker holds its rank."""


class OpMismatchError(Error):
    """The members gave different operations in one round."""


class SizeConflictError(Error):
    """The workers gave different sizes for one group."""


class ClusterSizeUnknownError(Error):
    """The agents need --expect-nodes or a list of hosts."""


class ClusterMismatchError(Error):
    """The agents were given different hosts or sizes."""


# Indexed by rollcall_error. The only interrupt that has no exception of its own is a close.
ERRORS = (
    None, InvalidArgumentError, InvalidArgumentError, TooLargeError, NameTakenError, RankTakenError,
    NoAgentError, TimeoutError, BusyError, WrongStateError, ProtocolError, ResourceError,
    ExcludedError, NoQuorumError, NotMemberError, OpMismatchError, SizeConflictError,
    ClusterSizeUnknownError, ClusterMismatchError, ClosedError,
)
