"""The failures that qsweep explains in one message, without a traceback."""


class QsweepError(Exception):
    """Work that began but could not finish: a full disk, a failing environment, divergence."""

    exit_code = 1


class UserError(QsweepError, ValueError):
    """A mistake in params, arguments or an input file."""

    exit_code = 2
