"""A real Redis Cluster on loopback: three primaries, each with a replica, that a test can fail over and reshard."""

import itertools
from contextlib import ExitStack, contextmanager

import redis
from redis.crc import key_slot

from bpr_stream.demo.embedded import EmbeddedRedis
from bpr_stream.demo.embedded.process import find_free_port
from tests.support.processes import wait_for

_SLOT_RANGES = [(0, 5460), (5461, 10922), (10923, 16383)]
_OPTIONS = [
    *("--cluster-enabled", "yes", "--cluster-node-timeout", "1000", "--cluster-replica-validity-factor", "0"),
    *("--cluster-allow-replica-migration", "no", "--repl-diskless-sync-delay", "0", "--repl-ping-replica-period", "1"),
]


class Node(EmbeddedRedis):
    def __init__(self, tls_options):
        self.bus_port, self.tls_port = find_free_port(), tls_options and find_free_port()
        tls = ["--tls-cluster", "yes", "--tls-port", str(self.tls_port), *tls_options] if tls_options else []
        super().__init__(*_OPTIONS, "--cluster-port", str(self.bus_port), *tls)

    @property
    def is_up(self):
        return self._process is not None

    @property
    def id(self):
        return self.call("CLUSTER", "MYID")

    def call(self, *command):
        with redis.Redis.from_url(self.url, protocol=2, decode_responses=True) as client:
            return client.execute_command(*command)

    def layout(self):
        """Each range of slots as this node sees it: first slot, last slot, the primary's port, its replicas' ports."""
        ranges = self.call("CLUSTER", "SLOTS")
        return sorted((first, last, primary[1], [r[1] for r in rest]) for first, last, primary, *rest in ranges)


class Cluster(ExitStack):
    """Reachable at `url` for the length of a `with` block. With `tls_options`, each node also has a `tls_port`."""

    def __init__(self, replicas=True, tls_options=()):
        super().__init__()
        self._replicas = int(replicas)
        self.nodes = [Node(tls_options) for _ in range(len(_SLOT_RANGES) * (1 + self._replicas))]

    def __enter__(self):
        with ExitStack() as stack:
            for epoch, node in enumerate(self.nodes, 1):
                stack.enter_context(node).call("CLUSTER", "SET-CONFIG-EPOCH", epoch)
            for node, slots in zip(self.nodes, _SLOT_RANGES, strict=False):
                node.call("CLUSTER", "ADDSLOTSRANGE", *slots)
            for node, other in itertools.combinations(self.nodes, 2):
                node.call("CLUSTER", "MEET", "127.0.0.1", other.tls_port or other.port, other.bus_port)
            for primary, replica in zip(self.nodes, self.nodes[len(_SLOT_RANGES) :], strict=False):
                wait_for(lambda p=primary, r=replica: p.id in r.call("CLUSTER", "NODES"))
                replica.call("CLUSTER", "REPLICATE", primary.id)
            self.heal()
            self.push(stack.pop_all())
        return self

    @property
    def url(self):
        return self._running()[0].url

    def primaries(self):
        ports = {primary for _, _, primary, _ in self._running()[0].layout()}
        return [node for node in self.nodes if node.port in ports]

    def primary_of(self, key):
        return self._holders(key)[0]

    def heal(self):
        """Start the nodes that were killed, and wait until all agree and every replica follows its primary."""
        for node in self.nodes:
            if not node.is_up:
                node.start()
            node.call("CONFIG", "SET", "masterauth", "")
        wait_for(lambda: self._agrees() and self._is_replicated())

    def reset(self):
        self.heal()
        for node in self.primaries():
            node.call("FLUSHALL")

    def cut_replica(self, key):
        """From now on the key's primary writes alone, so that `fail_over` loses what it writes."""
        primary, replica = self._holders(key)
        offset = primary.call("ROLE")[1]
        wait_for(lambda: replica.call("ROLE")[4] >= offset)
        replica.call("CONFIG", "SET", "masterauth", "wrong")
        primary.call("CLIENT", "KILL", "TYPE", "replica")

    def fail_over(self, key):
        """Kill the key's primary, and wait for the cluster to elect its replica."""
        primary, replica = self._holders(key)
        primary.kill()
        wait_for(lambda: self.primary_of(key) is replica and self._agrees())

    @contextmanager
    def migrating(self, key):
        """Inside the block, half of the keys of the key's slot are on another primary. After it, the whole slot is."""
        slot, source = key_slot(key.encode()), self.primary_of(key)
        target = next(node for node in self.primaries() if node is not source)

        def move(count):
            if keys := source.call("CLUSTER", "GETKEYSINSLOT", slot, count):
                source.call("MIGRATE", "127.0.0.1", target.port, "", 0, 30_000, "KEYS", *keys)
            return keys

        target.call("CLUSTER", "SETSLOT", slot, "IMPORTING", source.id)
        source.call("CLUSTER", "SETSLOT", slot, "MIGRATING", target.id)
        try:
            move((source.call("CLUSTER", "COUNTKEYSINSLOT", slot) + 1) // 2)
            yield
        finally:
            wait_for(lambda: not move(1000))
            for node in target, source:
                node.call("CLUSTER", "SETSLOT", slot, "NODE", target.id)
            wait_for(self._agrees)

    def migrate(self, key):
        with self.migrating(key):
            pass

    def _running(self):
        return [node for node in self.nodes if node.is_up]

    def _holders(self, key):
        slot, nodes = key_slot(key.encode()), {node.port: node for node in self.nodes}
        _, _, primary, replicas = next(r for r in self._running()[0].layout() if r[0] <= slot <= r[1])
        return [nodes[port] for port in (primary, *replicas)]

    def _agrees(self):
        first, *others = [[r[:3] for r in node.layout()] for node in self._running()]
        is_ok = all("cluster_state:ok" in node.call("CLUSTER", "INFO") for node in self._running())
        return is_ok and all(other == first for other in others)

    def _is_replicated(self):
        roles = [node.call("ROLE") for node in self.nodes]
        known = all(len(r[3]) == self._replicas for node in self.nodes for r in node.layout())
        return known and all(role[0] == "master" or role[3] == "connected" for role in roles)
