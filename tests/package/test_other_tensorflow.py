"""The build folder's package, imported into a real TensorFlow that it wasn't built for."""

import os

import pytest
from environments import refusal, remedy

OTHER = os.environ.get("DTF_OTHER_TENSORFLOW_PYTHON")


@pytest.mark.skipif(not OTHER, reason="DTF_OTHER_TENSORFLOW_PYTHON names no second TensorFlow")
def test_it_is_refused_with_the_command_that_rebuilds():
    build = os.environ["DTF_BUILD"]

    message = refusal(OTHER, PYTHONPATH=f"{build}/python")

    assert "from PyPI, but this is TensorFlow 2.19" in message
    assert "from conda" in message
    assert remedy(message).startswith("cmake ")
    assert f"-DDTF_TENSORFLOW_PYTHON={OTHER}" in remedy(message)
    assert build in remedy(message)
