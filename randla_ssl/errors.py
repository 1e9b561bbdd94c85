"""The exception for invalid input."""


class InputError(ValueError):
    """Invalid input. The message names the file or setting and the cause; the command prints it and exits with 2."""
