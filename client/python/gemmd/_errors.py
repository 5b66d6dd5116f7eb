"""Exception classes, one per gRPC status code."""


class Error(Exception):
    """A call failed. The message names the cause."""


class CancelledError(Error):
    """The client was closed during the call."""


class InvalidArgumentError(Error, ValueError):
    """A shape, dtype, size, name or option is invalid."""


class DeadlineExceededError(Error, TimeoutError):
    """The call did not complete within its timeout."""


class NotFoundError(Error, LookupError):
    """No weight has that name, or a file is missing."""


class AlreadyExistsError(Error):
    """A put with overwrite=False found a different version under the name."""


class PermissionDeniedError(Error):
    """The token's role does not allow the call."""


class ResourceExhaustedError(Error):
    """The call exceeds a limit, or the daemon was overloaded until the timeout."""


class FailedPreconditionError(Error):
    """A pinned version was removed, a weight is read-only, or the client is closed."""


class UnavailableError(Error, ConnectionError):
    """No daemon, or no weights directory, was available during the call's retries."""


class DataLossError(Error):
    """The weight's file is corrupt."""


class UnauthenticatedError(Error):
    """The token is missing or unknown."""


_ERROR_CLASS_BY_GRPC_CODE = {
    1: CancelledError,
    3: InvalidArgumentError,
    4: DeadlineExceededError,
    5: NotFoundError,
    6: AlreadyExistsError,
    7: PermissionDeniedError,
    8: ResourceExhaustedError,
    9: FailedPreconditionError,
    11: InvalidArgumentError,
    14: UnavailableError,
    15: DataLossError,
    16: UnauthenticatedError,
}


def make_error(code: int, message: bytes) -> Error:
    """Returns the exception for a gRPC status. Called by gemmd._core."""
    return _ERROR_CLASS_BY_GRPC_CODE.get(code, Error)(message.decode(errors="replace"))
