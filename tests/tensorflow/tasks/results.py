"""Values and errors as plain data, which the driver can compare without TensorFlow."""

import hashlib

import numpy as np
import tensorflow as tf


def fingerprint(value):
    array = np.asarray(value)
    if array.dtype.names:  # A quantised type, which a session gives back as its plain integer.
        array = array.view(array.dtype[0])
    content = repr(array.tolist()).encode() if array.dtype == object else array.tobytes()
    return str(array.dtype), array.shape, hashlib.sha256(content).hexdigest()


def describe_error(error):
    payloads = getattr(error, "experimental_payloads", {})
    return {"type": type(error).__name__, "message": str(error), "payloads": sorted(payloads)}


def error_of(function, *arguments, **options):
    try:
        result = function(*arguments, **options)
    except tf.errors.OpError as error:
        return describe_error(error)
    raise AssertionError(f"an error was expected, and the result was {result!r}")
