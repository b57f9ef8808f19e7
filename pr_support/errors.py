"""The one exception that means "the input is at fault", so that commands can print it without a traceback."""


class InputError(ValueError):
    """A file, text or setting that cannot be used. The message names the cause."""
