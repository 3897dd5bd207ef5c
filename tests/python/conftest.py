import contextlib

import pytest
from programs import ANY_PORT, Program

import dtf


@pytest.fixture
def cleanup():
    with contextlib.ExitStack() as stack:
        yield stack


@pytest.fixture
def publisher(cleanup):
    publisher = dtf.Publisher(ANY_PORT)
    cleanup.callback(publisher.close, timeout=0)
    return publisher


@pytest.fixture
def subscriber(publisher):
    with dtf.Subscriber(publisher.address) as subscriber:
        yield subscriber


@pytest.fixture
def start(cleanup):
    """Starts a Python program from its text."""
    return lambda *arguments, **options: cleanup.enter_context(Program.of_python(*arguments, **options))
