"""Imports the modules that the arguments name, in that order, and pulls a tensor of each library.

The first argument is the folder that has TensorFlow. Its symbols are made global, which is the worst case.
"""

import importlib
import os
import sys

sys.path.append(sys.argv[1])
LIBRARIES = ("torch", "jax", "grpc", "tensorflow")


def pull(tensors):
    import dtf

    with dtf.Publisher("127.0.0.1:0", transport="grpc") as publisher:
        publisher.publish(tensors)
        with dtf.Subscriber(publisher.address, transport="grpc") as subscriber:
            return {name: array.tolist() for name, array in subscriber.pull().tensors.items()}


for name in sys.argv[2:]:
    module = importlib.import_module(name)
    if name == "tensorflow":
        import ctypes

        for library in ("libtensorflow_framework.so.2", "libtensorflow_cc.so.2"):
            ctypes.CDLL(f"{module.sysconfig.get_lib()}/{library}", os.RTLD_GLOBAL | os.RTLD_NOLOAD)
    if name == "dtf":
        before = [name for name in LIBRARIES if name in sys.modules]
        assert pull({"w": b"a"}) == {"w": [97]}
        assert [name for name in LIBRARIES if name in sys.modules] == before

torch, jax, grpc, tf = (sys.modules[name] for name in LIBRARIES)
server = tf.distribute.Server({"worker": ["127.0.0.1:0"]})
with grpc.insecure_channel(server.target.removeprefix("grpc://")) as channel:
    channel.unary_unary("/tensorflow.WorkerService/GetStatus")(b"", timeout=60)
sent = {"torch": torch.ones(2), "jax": jax.numpy.ones(2), "tf": tf.ones(2), "variable": tf.Variable([1, 1])}
assert pull(sent) == {name: [1, 1] for name in sent}
print("shared")
