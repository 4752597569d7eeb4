"""Runs a mover driver: a copier whose consumer resets, seeks and pauses.

The driver copies each record to partition 0 of the output topic, whose name is also its producer's
client.id, and then commits. It prints "copied PARTITION OFFSET" once the output is stored. It obeys
the lines "seek OFFSET", "pause PARTITION" and "resume PARTITION", and answers each with "done". A
seek is for partition 0, and a negative offset means its start. --on-join is such a line for each
assignment. The Go drivers only copy.
"""

import contextlib
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path

from rig import artifacts
from rig.clients import go_driver, node_driver, python_driver
from rig.driver import Driver
from rig.net import Address
from rig.pipeline import Pipeline
from rig.producer import Position

_PROGRAMS: dict[str, Callable[[], list[str]]] = {
    "sarama": partial(go_driver, "sarama-mover"),
    "kafka-go": partial(go_driver, "kafka-go-mover"),
    "kafkajs": partial(node_driver, "kafkajs", "move"),
    "librdkafka": partial(python_driver, "librdkafka", "move"),
    "java": partial(artifacts.java_program, "Move"),
}


class Mover(Driver):
    def __init__(
        self,
        library: str,
        bootstrap: str | Address,
        pipeline: Pipeline,
        options: Mapping[str, object],
        folder: Path,
    ):
        self.pipeline = pipeline
        self.copied: list[Position] = []
        self._done = 0
        defaults = {
            "bootstrap": bootstrap,
            "topic": pipeline.input,
            "output": pipeline.output,
            "group": pipeline.group,
            "client-id": pipeline.input,
            "protocol": "",
            "settings": "",
            "reset": "earliest",
            "on-join": "",
        }
        given = {name.replace("_", "-"): value for name, value in options.items()}
        log_path = folder / f"{pipeline.group}-mover.log"
        super().__init__(_PROGRAMS[library](), defaults | given, log_path)

    def offsets(self, partition: int = 0) -> list[int]:
        return [each.offset for each in self.copied if each.partition == partition]

    def wait_for_offsets(self, count: int, partition: int = 0) -> list[int]:
        what = f"{count} records of {self.pipeline.input}"
        self.wait_for(what, lambda: len(self.offsets(partition)) >= count)
        return self.offsets(partition)

    def tell(self, line: str) -> None:
        done = self._done
        print(line, file=self._process.stdin, flush=True)
        self.wait_for(line, lambda: self._done > done)

    def kill(self) -> None:
        super().kill()
        assert self._process.stdin
        with contextlib.suppress(BrokenPipeError):
            self._process.stdin.close()

    def _take(self, words: list[str]) -> None:
        match words:
            case ["copied", partition, offset]:
                self.copied.append(Position(int(partition), int(offset)))
            case ["done"]:
                self._done += 1
