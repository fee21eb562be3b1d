"""A `warpweft bench --paced` process, which uses the device only when it is told to."""

import json
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

Event = dict[str, Any]


class Bench:
    """`event` is the latest that the process sent. After `ready` and `lap` it waits for an answer."""

    def __init__(self, process: subprocess.Popen[str]) -> None:
        self.process = process
        self.event: Event = {"event": "started"}

    def is_at(self, *names: str) -> bool:
        return self.event["event"] in names

    def advance(self, answer: str | None = None) -> Event:
        """Returns the event that is left behind, once the next has come."""
        assert self.process.stdin and self.process.stdout
        if answer:
            with suppress(BrokenPipeError):  # The end of its output says the same.
                print(answer, file=self.process.stdin, flush=True)
        line = self.process.stdout.readline()
        left, self.event = self.event, json.loads(line) if line else {"event": "ended"}
        return left

    def finish_case(self) -> Event:
        """Returns the case's verdict, once the next case is made up and the process is idle."""
        if self.is_at("ready", "lap"):
            self.advance("go")
        if self.is_at("released"):
            self.advance()
        return self.advance()

    def status(self) -> int:
        """0, 1 for a failure or 2 for bad input."""
        if (code := self.process.wait()) < 0:
            print(f"warpweft was ended by signal {-code}", file=sys.stderr)
        return code if code in (0, 2) else 1


@contextmanager
def start(command: list[str]) -> Iterator[Bench]:
    pipe = subprocess.PIPE
    with subprocess.Popen([*command, "--paced"], stdin=pipe, stdout=pipe, encoding="utf-8") as process:
        try:
            yield Bench(process)
        except BaseException:
            process.kill()
            raise
