"""Runs a Kafka broker inside this process: librdkafka's mock cluster, which other processes can use as well.

It speaks the real protocol but keeps only the last 5 MiB of a partition, read or not, so a producer has to
keep pace with its consumer. confluent-kafka does not wrap the cluster's controls, hence ctypes.
"""

import ctypes
from contextlib import ExitStack
from ctypes import c_char_p, c_int, c_int32, c_size_t, c_void_p
from functools import cache
from typing import Any, Self

from confluent_kafka import cimpl

from bpr_stream.errors import ServerError

_PRODUCER = 0
_BROKER_ID = 1
_SIGNATURES: dict[str, tuple[Any, list[Any]]] = {
    "rd_kafka_conf_new": (c_void_p, []),
    "rd_kafka_conf_set": (c_int, [c_void_p, c_char_p, c_char_p, c_char_p, c_size_t]),
    "rd_kafka_new": (c_void_p, [c_int, c_void_p, c_char_p, c_size_t]),
    "rd_kafka_destroy": (None, [c_void_p]),
    "rd_kafka_err2str": (c_char_p, [c_int]),
    "rd_kafka_mock_cluster_new": (c_void_p, [c_void_p, c_int]),
    "rd_kafka_mock_cluster_destroy": (None, [c_void_p]),
    "rd_kafka_mock_cluster_bootstraps": (c_char_p, [c_void_p]),
    "rd_kafka_mock_set_controller_id": (None, [c_void_p, c_int32]),
    "rd_kafka_mock_topic_create": (c_int, [c_void_p, c_char_p, c_int, c_int]),
}


class EmbeddedKafka:
    """One broker, reachable at `brokers` for the length of a `with` block."""

    brokers: str

    def __init__(self) -> None:
        self._cluster: int | None = None
        self._topics: set[str] = set()

    def __enter__(self) -> Self:
        library = _load_librdkafka()
        with ExitStack() as cleanup:
            # A cluster belongs to a client. This one never connects, and would log a notice to say so.
            config = library.rd_kafka_conf_new()
            library.rd_kafka_conf_set(config, b"log_level", b"0", None, 0)
            reason = ctypes.create_string_buffer(512)
            client = library.rd_kafka_new(_PRODUCER, config, reason, len(reason))
            if not client:
                raise ServerError(f"The embedded broker did not start: {reason.value.decode()}.")
            cleanup.callback(library.rd_kafka_destroy, client)

            cluster = library.rd_kafka_mock_cluster_new(client, 1)
            if not cluster:
                raise ServerError("The embedded broker did not start. It needs a free port on 127.0.0.1.")
            cleanup.callback(library.rd_kafka_mock_cluster_destroy, cluster)

            # Without a controller, describe_topics times out.
            library.rd_kafka_mock_set_controller_id(cluster, _BROKER_ID)
            self.brokers = library.rd_kafka_mock_cluster_bootstraps(cluster).decode()
            self._cluster = cluster
            self._cleanup = cleanup.pop_all()
        return self

    def __exit__(self, *exception: object) -> None:
        self._cluster = None
        self._topics.clear()
        self._cleanup.close()

    def create_topic(self, name: str, partitions: int) -> None:
        """Create a new topic. One that a producer uses first appears by itself, with four partitions."""
        if partitions < 1:
            raise ValueError(f"A topic needs at least one partition, not {partitions}.")
        if name in self._topics:  # the cluster would keep both, under one name
            raise ValueError(f"Topic {name!r} exists already.")
        if self._cluster is None:
            raise RuntimeError("EmbeddedKafka runs only inside its `with` block.")
        library = _load_librdkafka()
        code = library.rd_kafka_mock_topic_create(self._cluster, name.encode(), partitions, 1)
        if code:
            raise ServerError(f"The embedded broker refused: {library.rd_kafka_err2str(code).decode()}.")
        self._topics.add(name)


@cache
def _load_librdkafka() -> ctypes.CDLL:
    """The copy that confluent-kafka is linked to, reached through its extension module."""
    library = ctypes.CDLL(cimpl.__file__)
    for name, (result, arguments) in _SIGNATURES.items():
        if not hasattr(library, name):
            raise ServerError(
                f"This build of confluent-kafka lacks {name}, which the embedded broker needs. "
                "Install its current wheel for Linux or macOS."
            )
        function = getattr(library, name)
        function.restype = result
        function.argtypes = arguments
    return library
