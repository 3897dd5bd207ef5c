"""The C side of a mixed cluster: the command dtf, and libdtf in this process."""

import contextlib
import ctypes
import hashlib
import json
import os
import select
import struct
import subprocess
from pathlib import Path

import pytest
from clusters import PLAIN, RDMA
from processes import BUILD, PATIENCE_SECONDS, clean_environment

C_BUILD = Path(os.environ.get("DTF_C_BUILD", BUILD))
PROGRAM = C_BUILD / "bin" / "dtf"

needs_c_nodes = pytest.mark.skipif(not PROGRAM.exists(), reason="DTF_C_BUILD names no build that has dtf")


def digest(data):
    return hashlib.sha256(data).hexdigest()


def write_safetensors(path, tensors):
    """`tensors` maps a name to (dtype, shape, bytes)."""
    header, end = {}, 0
    for name, (dtype, shape, data) in tensors.items():
        header[name] = {"dtype": dtype, "shape": shape, "data_offsets": [end, end + len(data)]}
        end += len(data)
    text = json.dumps(header).encode()
    path.write_bytes(struct.pack("<Q", len(text)) + text + b"".join(data for *_, data in tensors.values()))
    return path


def read_safetensors(path):
    """Gives (dtype, shape, digest) by name."""
    content = memoryview(Path(path).read_bytes())
    start = 8 + struct.unpack_from("<Q", content)[0]
    header = json.loads(bytes(content[8:start]))
    header.pop("__metadata__", None)
    return {
        name: (entry["dtype"], entry["shape"], digest(content[start:][slice(*entry["data_offsets"])]))
        for name, entry in header.items()
    }


def config_of(cluster, protocol, name=None):
    """As for a TensorFlow task, fallback is off. Over RDMA, a node with no name is at end B."""
    config = {
        "cluster": cluster.jobs,
        "rpc_layer": protocol,
        "fallback": protocol == PLAIN,
        "admit": "anyone",
    }
    if protocol == RDMA:
        device = cluster.rdma_device(name) if name else os.environ["DTF_TEST_DEVICE_B"]
        config["transports"] = [{"plugin": "libdtf_rdma.so", "devices": [device]}]
    return config


def start_dtf(config, *arguments):
    environment = clean_environment() | ({"TF_CONFIG": json.dumps(config)} if config else {})
    return subprocess.Popen(
        [PROGRAM, *arguments], env=environment, text=True, stdout=subprocess.PIPE, stderr=subprocess.PIPE
    )


def run_dtf(config, *arguments):
    """Gives the exit status, the output and the complaints."""
    with start_dtf(config, *arguments) as process:
        try:
            output, complaints = process.communicate(timeout=PATIENCE_SECONDS)
        finally:
            process.kill()
    return process.returncode, output, complaints


def ask_dtf(config, *arguments):
    status, output, complaints = run_dtf(config, *arguments, "--json")
    assert status == 0, complaints
    return json.loads(output)


@contextlib.contextmanager
def serving(cluster, name, protocol, model, **settings):
    """Runs `dtf serve` as that task. It must stop cleanly. Gives a function that asks for its statistics."""
    config = config_of(cluster, protocol, name) | settings
    with start_dtf(config, "serve", "--task", name, "--publish", model) as server:
        try:
            assert select.select([server.stdout], [], [], PATIENCE_SECONDS)[0], "dtf serve never became ready"
            assert server.stdout.readline().startswith("ready on "), server.stderr.read()
            yield lambda: ask_dtf(config, "status", "--of", name)
            server.terminate()
            complaints = server.communicate(timeout=PATIENCE_SECONDS)[1]
            assert server.returncode == 0, complaints
        finally:
            server.kill()


class Error(ctypes.Structure):
    _fields_ = (("code", ctypes.c_int), ("message", ctypes.c_char * 1020))


class Tensor(ctypes.Structure):
    _fields_ = (
        ("struct_size", ctypes.c_uint32),
        ("dtype", ctypes.c_int),
        ("rank", ctypes.c_uint32),
        ("dead", ctypes.c_bool),
        ("shape", ctypes.POINTER(ctypes.c_int64)),
        ("data", ctypes.c_void_p),
        ("size", ctypes.c_size_t),
    )


class RecvArgs(ctypes.Structure):
    _fields_ = (
        ("struct_size", ctypes.c_uint32),
        ("source", ctypes.c_char_p),
        ("step", ctypes.c_int64),
        ("name", ctypes.c_char_p),
        ("timeout_ms", ctypes.c_uint64),
        ("wait_for_peer", ctypes.c_bool),
        ("published_only", ctypes.c_bool),
        ("offset", ctypes.c_uint64),
        ("length", ctypes.c_uint64),
        ("frame", ctypes.c_uint64),
        ("iteration", ctypes.c_int64),
        ("incarnation", ctypes.c_uint64),
    )


class OpenArgs(ctypes.Structure):
    _fields_ = (
        ("struct_size", ctypes.c_uint32),
        ("source", ctypes.c_char_p),
        ("model", ctypes.c_char_p),
        ("min_version", ctypes.c_uint64),
        ("published_only", ctypes.c_bool),
        ("timeout_ms", ctypes.c_uint64),
        ("reconnect_ms", ctypes.c_uint64),
        ("keep_going", ctypes.c_void_p),
        ("context", ctypes.c_void_p),
    )


class Part(ctypes.Structure):
    _fields_ = (
        ("name", ctypes.c_char_p),
        ("data", ctypes.c_void_p),
        ("size", ctypes.c_size_t),
        ("is_range", ctypes.c_bool),
        ("offset", ctypes.c_uint64),
    )


class DtfError(Exception):
    def __init__(self, error):
        super().__init__(error.message.decode())
        self.code = error.code


class Receiver:
    """A node that receives from the task `source`."""

    def __init__(self, config, source, listening=False):
        self.library = ctypes.CDLL(str(C_BUILD / "lib" / "libdtf.so"))
        self.source = source
        self.node, parsed = ctypes.c_void_p(), ctypes.c_void_p()
        text = json.dumps(config).encode()
        self.call("dtf_config_parse", text, ctypes.c_size_t(len(text)), ctypes.byref(parsed))
        self.library.dtf_config_set_listening(parsed, listening)
        self.call("dtf_node_create", parsed, ctypes.byref(self.node))
        self.library.dtf_config_free(parsed)
        self.call("dtf_node_start", self.node)

    def call(self, function, *arguments):
        error = Error()
        if getattr(self.library, function)(*arguments, ctypes.byref(error)):
            raise DtfError(error)

    def args(self, name, timeout_ms=PATIENCE_SECONDS * 1000, step=0, **options):
        size, source = ctypes.sizeof(RecvArgs), self.source.encode()
        return ctypes.byref(RecvArgs(size, source, step, name.encode(), timeout_ms, **options))

    def tensor(self, name, **options):
        """Gives the dtype's number, the shape and the bytes."""
        pointer = ctypes.POINTER(Tensor)()
        self.call("dtf_recv_tensor", self.node, self.args(name, **options), ctypes.byref(pointer))
        tensor = pointer.contents
        result = tensor.dtype, tensor.shape[: tensor.rank], ctypes.string_at(tensor.data, tensor.size)
        self.library.dtf_tensor_free(pointer)
        return result

    def buffer(self, name, size, **options):
        room = ctypes.create_string_buffer(size)
        self.call("dtf_recv_buf", self.node, self.args(name, **options), room, ctypes.c_size_t(size))
        return room.raw

    def model(self, min_version=0):
        return contextlib.closing(ModelReader(self, min_version))

    def close(self):
        self.library.dtf_node_destroy(self.node)


class ModelReader:
    """A hold on a version of what the receiver's source publishes. It waits for one that is new enough."""

    def __init__(self, receiver, min_version):
        self.receiver, self.reader = receiver, ctypes.c_void_p()
        args = OpenArgs(ctypes.sizeof(OpenArgs), receiver.source.encode(), None, min_version)
        args.timeout_ms = PATIENCE_SECONDS * 1000
        receiver.call("dtf_model_open", receiver.node, ctypes.byref(args), ctypes.byref(self.reader))
        receiver.library.dtf_model_version.restype = ctypes.c_uint64
        self.version = receiver.library.dtf_model_version(self.reader)

    def read(self, name, size):
        room = ctypes.create_string_buffer(size)
        part = Part(name.encode(), ctypes.addressof(room), size)
        self.receiver.call("dtf_model_fetch", self.reader, ctypes.byref(part), ctypes.c_size_t(1))
        return room.raw

    def close(self):
        self.receiver.library.dtf_model_close(self.reader)
