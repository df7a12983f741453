"""The errors that a user can put right."""


class InputError(ValueError):
    """Bad input or settings. The message is one line that names the file or value, and the cause."""


class NewerFormatError(InputError):
    """A later release wrote the file, so it must not be taken for damaged and replaced."""
