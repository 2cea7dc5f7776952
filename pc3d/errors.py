"""The errors that pc3d raises on purpose. Each message is one line, written for the user."""


class Pc3dError(Exception):
    """Bad data, or a job that cannot be done here."""


class OptionError(Pc3dError, ValueError):
    """An option that is unknown, out of range or in conflict with another."""
