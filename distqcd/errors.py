"""Errors that every rank raises together, so that a script can catch them."""


class DistqcdError(Exception):
    """A failure whose message names its cause."""


class InputError(DistqcdError, ValueError):
    """A file or a parameter is unusable."""


class NewerFormatError(InputError):
    """A file was written by a later release."""


class SetupError(DistqcdError, RuntimeError):
    """The machine lacks something: a compiler, a GPU, a matching MPI or memory."""


class CancelledError(Exception):
    """A job of the service was cancelled. It passes the handlers that skip a bad input."""


class ConvergenceError(DistqcdError, ArithmeticError):
    """A solve missed its tolerance with every method and precision allowed."""
