"""A model's version."""


class Version(int):
    """A version's number, which also knows the run of the publisher that it came from.

    It compares as its number. Give it to `newer_than` as it is: arithmetic on it yields a plain int.
    """

    run: int

    def __new__(cls, number: int, run: int = 0) -> "Version":
        version = super().__new__(cls, number)
        version.run = run
        return version
