"""One thread runs the model. Requests that arrive while it is busy share its next batch."""

import dataclasses
import threading
from collections.abc import Callable, Hashable, Sequence
from concurrent.futures import Future
from typing import Any

_SECONDS_TO_CLOSE = 5
Work = Callable[[list[Any]], Sequence[Any]]
"""Takes items, and gives a result for each."""


class OverloadedError(Exception):
    """The queue is full."""


@dataclasses.dataclass(frozen=True, eq=False)
class _Job:
    kind: Hashable
    work: Work
    items: list[Any]
    future: Future[list[Any]]


class Batcher:
    def __init__(self, most_waiting: int) -> None:
        self._most_waiting = most_waiting
        self._jobs: list[_Job] = []
        self._changed = threading.Condition()
        self._closed = False
        self._thread = threading.Thread(target=self._serve, name="model", daemon=True)
        self._thread.start()

    @property
    def waiting(self) -> int:
        with self._changed:
            return sum(len(job.items) for job in self._jobs if not job.future.cancelled())

    def submit(self, kind: Hashable, work: Work, items: list[Any]) -> Future[list[Any]]:
        """Jobs of equal `kind` must have the same `work`."""
        job = _Job(kind, work, items, Future())
        with self._changed:
            if self.waiting + len(items) > self._most_waiting:
                raise OverloadedError
            self._jobs = [*(each for each in self._jobs if not each.future.cancelled()), job]
            self._changed.notify()
        return job.future

    @property
    def is_running(self) -> bool:
        return self._thread.is_alive()

    def close(self) -> None:
        """Gives the work that is left a few seconds."""
        with self._changed:
            self._closed = True
            self._changed.notify()
        self._thread.join(_SECONDS_TO_CLOSE)

    def _serve(self) -> None:
        while True:
            with self._changed:
                self._changed.wait_for(lambda: self._jobs or self._closed)
                if not self._jobs:
                    return
                oldest = self._jobs[0].kind
                alike = [job for job in self._jobs if job.kind == oldest]
                self._jobs = [job for job in self._jobs if job.kind != oldest]
            if wanted := [job for job in alike if job.future.set_running_or_notify_cancel()]:
                _run(wanted)


def _run(jobs: list[_Job]) -> None:
    try:
        results = list(jobs[0].work([item for job in jobs for item in job.items]))
    except Exception as error:
        if len(jobs) == 1:
            jobs[0].future.set_exception(error)
        else:
            for job in jobs:  # One request's fault must not fail the others.
                _run([job])
        return
    for job in jobs:
        job.future.set_result(results[: len(job.items)])
        del results[: len(job.items)]
