"""A Kafka broker for tests: librdkafka's mock cluster, or any that SKEWLIGHT_TEST_KAFKA names.

Run as a script, this is the mock. It takes commands on standard input.
"""

import ctypes
import os
import subprocess
import sys
import time
import uuid
from importlib import metadata

from kafka import KafkaAdminClient, KafkaProducer
from kafka.coordinator.assignors.range import RangePartitionAssignor

_UNKNOWN_TOPIC = 3


class SlowAssignor(RangePartitionAssignor):
    """The mock refuses a follower's SyncGroup that comes after the leader's."""

    def assign(self, cluster, members):
        time.sleep(0.3)
        return super().assign(cluster, members)


class Broker:
    def __init__(self):
        self.address = os.environ.get("SKEWLIGHT_TEST_KAFKA")
        self._mock = None
        #: What a kafka-python client needs: as its keywords, and as KEY=VALUE for --kafka.
        self.settings = {}
        self.options = []
        if not self.address:
            self._mock = subprocess.Popen(
                [sys.executable, __file__], stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
            )
            self.address = self._mock.stdout.readline().strip()
            self.settings = {"api_version": (2, 3)}
            self.options = [
                "api_version=2.3",
                f"partition_assignment_strategy={__name__}:SlowAssignor",
            ]
        self.options += [
            "session_timeout_ms=" + ("3000" if self._mock else "6000"),
            "heartbeat_interval_ms=500",
        ]

    @property
    def is_mock(self):
        return self._mock is not None

    @property
    def flags(self):
        return [word for option in self.options for word in ("--kafka", option)]

    def tell(self, command):
        """Give the mock one of the commands that `serve` takes."""
        print(command, file=self._mock.stdin, flush=True)
        assert self._mock.stdout.readline().strip() == "0"

    def topic(self, partitions, name=None):
        name = name or f"test-{uuid.uuid4().hex[:8]}"
        if self._mock:
            self.tell(f"topic {name} {partitions}")
        else:
            admin = KafkaAdminClient(bootstrap_servers=self.address)
            admin.create_topics({name: {"num_partitions": partitions, "replication_factor": 1}})
            admin.close()
        return name

    def hide_topic(self, name):
        """The topic stays unknown. One that is deleted comes back when a client asks for it."""
        self.tell(f"hide {name}")

    def delete_topic(self, name):
        self.tell(f"delete {name}")

    def delete_records(self, topic, before):
        """As retention does, for partition 0."""
        self.tell(f"trim {topic} {before}")

    def url(self, *topics):
        return f"kafka://{self.address}/{','.join(topics)}"

    def send(self, topic, messages, **settings):
        """A message is bytes, or arguments for the producer. They go round the partitions."""
        producer = KafkaProducer(
            bootstrap_servers=self.address,
            linger_ms=20,
            batch_size=1 << 17,
            **self.settings | settings,
        )
        partitions = len(producer.partitions_for(topic))
        sent = []
        for number, message in enumerate(messages):
            arguments = message if isinstance(message, dict) else {"value": message}
            sent.append(producer.send(topic, **{"partition": number % partitions} | arguments))
        producer.close()
        assert all(future.succeeded() for future in sent)

    def close(self):
        if self._mock:
            self._mock.communicate()


def serve():
    """Run the mock. Print its address, and then the result code of each command."""
    path = next(
        file for file in metadata.files("confluent-kafka") if file.name.startswith("librdkafka")
    )
    library = ctypes.CDLL(str(path.locate()))
    pointer = ctypes.c_void_p
    for name in ("conf_new", "new", "mock_cluster_new"):
        getattr(library, f"rd_kafka_{name}").restype = pointer
    library.rd_kafka_mock_cluster_bootstraps.restype = ctypes.c_char_p
    settings = pointer(library.rd_kafka_conf_new())
    library.rd_kafka_conf_set(settings, b"log_level", b"0", None, 0)
    cluster = pointer(
        library.rd_kafka_mock_cluster_new(pointer(library.rd_kafka_new(0, settings, None, 0)), 1)
    )
    library.rd_kafka_mock_group_initial_rebalance_delay_ms(cluster, 0)
    print(library.rd_kafka_mock_cluster_bootstraps(cluster).decode(), flush=True)
    for verb, *words in map(str.split, sys.stdin):
        if verb == "topic":
            print(
                library.rd_kafka_mock_topic_create(cluster, words[0].encode(), int(words[1]), 1),
                flush=True,
            )
        elif verb == "delete":
            print(library.rd_kafka_mock_topic_delete(cluster, words[0].encode()), flush=True)
        elif verb == "hide":
            library.rd_kafka_mock_topic_set_error(cluster, words[0].encode(), _UNKNOWN_TOPIC)
            print(0, flush=True)
        elif verb == "trim":
            arguments = words[0].encode(), 0, ctypes.c_int64(int(words[1]))
            print(library.rd_kafka_mock_partition_delete_records(cluster, *arguments), flush=True)
        else:
            print(getattr(library, f"rd_kafka_mock_broker_set_{verb}")(cluster, 1), flush=True)


if __name__ == "__main__":
    serve()
