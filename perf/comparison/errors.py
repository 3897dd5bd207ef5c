"""What can go wrong."""


class ComparisonError(Exception):
    """The comparison can't go on. The message gives the cause and the remedy."""


class SpoiledRun(ComparisonError):
    """A run gave no usable figure."""
