"""Gathers the jobs of concurrent requests into batches, and translates them on worker threads.

No job waits for company. A free worker takes the oldest job at once, along with waiting jobs that
have the same model and settings. Batches therefore grow with the load. A job whose request is
cancelled is dropped, whether it waits or has begun.
"""

from __future__ import annotations

import asyncio
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from threading import Lock
from typing import Any

from nat_lightning.server.direction import Direction, Job

_BATCH_CHARACTERS = 10_000  # a batch this long gains nothing from more, and its jobs would wait
_EFFICIENT_JOBS = 8  # in a smaller batch, a call's fixed cost outweighs the padding
_SIMILAR_LENGTHS = 1.25  # the greatest ratio, in a batch that has enough jobs
_LONG_SENTENCE = 200  # characters; a longer job has several sentences, of any length
_MOST_WORKERS = 4  # by default, since they share Python's lock


@dataclass(frozen=True, eq=False)
class _Waiting:
    job: Job
    characters: int
    result: asyncio.Future[Any]


class _Abandoned(Exception):
    """Most of a batch is no longer wanted."""


def default_workers(directions: Sequence[Direction]) -> int:
    """Batches of an export go faster side by side than in turn on all threads."""
    return min(_MOST_WORKERS, *(each.threads or 1 for each in directions))


class Batcher(ThreadPoolExecutor):
    """A queue of jobs and its workers. The end of a `with` block waits for them."""

    def __init__(self, workers: int) -> None:
        super().__init__(workers)
        self._workers = self._idle = workers
        self._waiting: list[_Waiting] = []
        self._busy: list[Direction] = []  # one entry for each batch that is being translated
        self._lock = Lock()

    async def run(self, job: Job) -> Any:
        """Queue a job, and return its translations or its trace."""
        size = sum(map(len, job.texts))
        own = _Waiting(job, size, asyncio.get_running_loop().create_future())
        with self._lock:
            self._waiting.append(own)
            if self._idle:
                self._idle -= 1
                self.submit(self._work)
        try:
            return await own.result
        except asyncio.CancelledError:
            with self._lock:
                self._waiting = [each for each in self._waiting if each is not own]
            raise

    def _work(self) -> None:
        while True:
            with self._lock:
                if not (batch := self._next_batch()):
                    self._idle += 1
                    return
                self._busy.append(direction := batch[0].job.direction)
                # A lone request gets every thread.
                is_alone = len(batch) == len(self._busy) == 1 and not self._waiting
            outcomes = list(_outcomes(batch, 1 if is_alone else self._workers))
            with self._lock:
                self._busy.remove(direction)
            batch[0].result.get_loop().call_soon_threadsafe(_deliver, outcomes)

    def _next_batch(self) -> list[_Waiting]:
        # Models that share a pool of threads run one batch at a time, since each uses all of it,
        # and a network that is being traced records whatever runs through it.
        is_pool_busy = any(each.threads is None for each in self._busy)
        ready = [x for x in self._waiting if x.job.direction.threads or not is_pool_busy]
        chosen = _companions(ready[0], ready) if ready else set()
        self._waiting = [each for each in self._waiting if each not in chosen]
        return [each for each in ready if each in chosen]


def _companions(oldest: _Waiting, waiting: Sequence[_Waiting]) -> set[_Waiting]:
    """The jobs that share a batch with `oldest`. Those of a similar length need least padding."""

    def ratio(other: _Waiting) -> float:
        shorter, longer = sorted(min(x.characters + 1, _LONG_SENTENCE) for x in (oldest, other))
        return longer / shorter

    if oldest.job.cursor is not None:
        return {oldest}
    kind = oldest.job.direction, oldest.job.decoding, None
    alike = [x for x in waiting if (x.job.direction, x.job.decoding, x.job.cursor) == kind]
    chosen, characters = {oldest}, oldest.characters
    for each in sorted(alike, key=ratio):
        if len(chosen) >= _EFFICIENT_JOBS and ratio(each) > _SIMILAR_LENGTHS:
            break
        if each is not oldest and characters + each.characters <= _BATCH_CHARACTERS:
            chosen.add(each)
            characters += each.characters
    return chosen


def _outcomes(batch: Sequence[_Waiting], share: int) -> Iterator[tuple[_Waiting, Any]]:
    """Yield each job that is still wanted, with its result or its fault.

    If a batch fails, its jobs are tried again one by one.
    """

    def stop_if_abandoned() -> None:
        gone = sum(each.characters for each in batch if each.result.cancelled())
        # From here on, starting again with the others costs less than the whole batch does.
        if 2 * gone > sum(each.characters for each in batch):
            raise _Abandoned

    if not (batch := [each for each in batch if not each.result.cancelled()]):
        return
    first, jobs = batch[0].job, [each.job for each in batch]
    try:
        if first.cursor is not None:
            yield batch[0], first.direction.trace(first, stop_if_abandoned)
        else:
            results = first.direction.translate(jobs, share, stop_if_abandoned)
            yield from zip(batch, results, strict=True)
    except _Abandoned:
        yield from _outcomes(batch, share)
    except Exception as fault:
        if len(batch) == 1:
            yield batch[0], fault
        else:
            for each in batch:
                yield from _outcomes([each], share)


def _deliver(outcomes: Sequence[tuple[_Waiting, Any]]) -> None:
    for each, outcome in outcomes:
        if each.result.cancelled():
            continue
        if isinstance(outcome, Exception):
            each.result.set_exception(outcome)
        else:
            each.result.set_result(outcome)
