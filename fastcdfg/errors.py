"""The error that a user can put right."""


class InputError(ValueError):
    """Bad input or settings. The message is one line that names the file or value, and the cause."""
