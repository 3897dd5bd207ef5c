"""Waiting for a condition that nothing signals. pyproject.toml puts this folder on pytest's path."""

import time

# Only a test that fails waits this long, so it is generous.
PATIENCE_SECONDS = 60
PAUSE_SECONDS = 0.01


def wait_until(condition, what="the condition holds", seconds=PATIENCE_SECONDS):
    deadline = time.monotonic() + seconds
    while True:
        # The clock is read first, so that the condition gets one more try after a stall of the machine.
        late = time.monotonic() > deadline
        if condition():
            return
        assert not late, f"waited in vain until {what}"
        time.sleep(PAUSE_SECONDS)
