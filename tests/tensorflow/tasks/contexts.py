"""Bare EagerService calls to ps:0, for what a real client doesn't show. See control/proto/eager.proto."""

import functools
import importlib
import struct

import node

FIXED64 = 1


def grpc():
    """Not imported in the launcher, which forks."""
    return importlib.import_module("grpc")


@functools.cache
def channel():
    return grpc().insecure_channel(node.cluster["ps"][0])


def call(method, request):
    return channel().unary_unary(f"/tensorflow.eager.EagerService/{method}")(request)


def fields(first, *values):
    return b"".join(struct.pack("<BQ", number << 3 | FIXED64, v) for number, v in enumerate(values, first))


def create(contexts, view):
    for context in contexts:
        assert b"/job:ps/replica:0/task:0/device:CPU:0" in call("CreateContext", fields(7, context, view))


def update(context, view):
    call("UpdateContext", fields(3, context, view))


def close(context, view):
    call("CloseContext", fields(1, context, view))


def view_of(context):
    try:
        return struct.unpack("<xQ", call("KeepAlive", fields(1, context)))[0]
    except grpc().RpcError as error:
        return error.code().name


def views(contexts):
    return [view_of(context) for context in contexts]


def enqueue_two_functions_and_wait():
    reply = call("Enqueue", b"\x1a\x02\x22\x00" * 2)
    return reply + call("WaitQueueDone", b"")
