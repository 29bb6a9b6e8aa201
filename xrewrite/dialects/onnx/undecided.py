"""The reasons to give up on an op. Any other exception is a bug, and must not be caught."""


class UndecidedError(Exception):
    """There is no answer, so the op is left as it is."""


class NotKnownError(UndecidedError):
    """It isn't known until the model runs, or runtimes differ on it."""


class MalformedOpError(UndecidedError):
    """The op's operands or attributes make no sense, so it is going to fail."""


def require(condition: object) -> None:
    if not condition:
        raise NotKnownError
