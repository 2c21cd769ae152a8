"""The errors that a user can act on. The command line prints them without a traceback."""


class InputError(ValueError):
    """A file, table, option or run directory cannot be used. The message names the cause and what to do."""


class TrainingError(RuntimeError):
    """Training cannot go on."""
