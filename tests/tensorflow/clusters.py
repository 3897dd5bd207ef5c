"""Clusters of tasks, and what their statistics must show."""

import contextlib
import os
import socket
from concurrent.futures import ThreadPoolExecutor

AUTO = "grpc+auto"
PLAIN = "grpc"
RDMA = "grpc+rdma"
KIB = 1 << 10
MIB = 1 << 20


def device(index, job="worker"):
    return f"/job:{job}/replica:0/task:{index}/device:CPU:0"


def total(stats, counter):
    return sum(peer[counter] for peer in stats["peers"])


class Cluster:
    """Tasks are named JOB:INDEX. Over RDMA, they take turns at the two ends. Fallback is off.

    Leaving the `with` block checks that the tasks exit cleanly, unless they are under plain gRPC.
    """

    def __init__(self, launcher, protocol, **jobs):
        self.launcher, self.protocol = launcher, protocol
        self.reservations = []
        self.tasks = {}
        names = [f"{job}:{index}" for job, count in jobs.items() for index in range(count)]
        self.ends = {name: "AB"[number % 2] for number, name in enumerate(names)}
        self.jobs = {job: [self.reserve(f"{job}:{i}") for i in range(count)] for job, count in jobs.items()}

    def reserve(self, name):
        """A socket that is bound and doesn't listen keeps the port from all but a server that names it."""
        host = os.environ[f"DTF_TEST_ADDRESS_{self.ends[name]}"] if self.protocol == RDMA else "127.0.0.1"
        holder = socket.socket()
        holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        holder.bind((host, 0))
        self.reservations.append(holder)
        return f"{host}:{holder.getsockname()[1]}"

    def __getitem__(self, name):
        return self.tasks[name]

    def rdma_device(self, name):
        return os.environ[f"DTF_TEST_DEVICE_{self.ends[name]}"]

    def add(self, name, protocol=None, first=(), jobs=None, **environment):
        """Starts a process with no server yet. `first` is a call to make before dtf is imported."""
        defaults = {"DTF_FALLBACK": "0"}
        if self.protocol == RDMA and "RDMA_DEVICE" not in environment:
            defaults["DTF_DEVICES"] = self.rdma_device(name)
        task = self.tasks[name] = self.launcher.fork(name)
        task.protocol = protocol or self.protocol
        task.call("node.set_environment", defaults | environment)
        if first:
            task.call(*first)
        job, index = name.split(":")
        task.call("node.configure", jobs or self.jobs, job, int(index), task.protocol)
        return task

    def serve(self, *names, **options):
        """Starts the servers that are named, or else all of them, and gives the first."""
        tasks = [self.add(name, **options) for name in names or self.ends]
        self.together(tasks, "node.start_server")
        return tasks[0]

    @staticmethod
    def together(tasks, function, *arguments):
        for task in tasks:
            task.begin(function, *arguments)
        return [task.finish() for task in tasks]

    def living(self):
        return [task for task in self.tasks.values() if task.status is None]

    def bytes_received(self):
        """Checks that nothing has gone over gRPC."""
        received = 0
        for stats in self.together(self.living(), "node.stats"):
            assert total(stats, "grpc_payload_bytes") == 0, stats
            assert {f"grpc+{peer['transport']}" for peer in stats["peers"]} <= {self.protocol}, stats
            received += total(stats, "bytes_received")
        return received

    @contextlib.contextmanager
    def moving(self, at_least):
        """Checks that the tasks receive so many bytes through the plugin, if they have one."""
        if self.protocol == PLAIN:
            yield
            return
        before = self.bytes_received()
        yield
        assert self.bytes_received() - before >= at_least

    def __enter__(self):
        return self

    def __exit__(self, failure, *_):
        try:
            if failure:
                for task in self.tasks.values():
                    print(f"--- {task.name} over {task.protocol}\n{task.last_words()}")
            elif self.protocol != PLAIN:
                self.exit_cleanly()
        finally:
            for task in self.tasks.values():
                task.kill()
            for holder in self.reservations:
                holder.close()

    def exit_cleanly(self):
        """An eager client waits for its workers as it exits, so it goes first."""
        for task in self.living():
            if task.name.startswith(("client:", "chief:")):
                task.exits_cleanly()
        servers = self.living()
        for task in servers:
            task.ask_to_exit()
        for task in servers:
            task.exits_cleanly()


class Twins:
    """The same cluster twice: over the protocol under test, and over plain gRPC as the reference."""

    def __init__(self, launcher, protocol, **jobs):
        self.stack = contextlib.ExitStack()
        self.plain, self.tested = (
            self.stack.enter_context(Cluster(launcher, each, **jobs)) for each in (PLAIN, protocol)
        )

    def same(self, scenario):
        """Runs scenario(cluster) on both at once, checks that the results are equal, and gives them."""
        with ThreadPoolExecutor(2) as pool:
            reference, result = pool.map(scenario, (self.plain, self.tested))
        assert result == reference
        return result

    def serve(self, *names):
        self.same(lambda cluster: cluster.serve(*names).name)
        return self

    def call(self, function, *arguments, moving, task="worker:0", keep=lambda result: result):
        """Makes one call in both, and compares what `keep` leaves of the results."""

        def scenario(cluster):
            with cluster.moving(moving):
                return keep(cluster[task].call(function, *arguments))

        return self.same(scenario)

    def __enter__(self):
        return self

    def __exit__(self, *failure):
        return self.stack.__exit__(*failure)
