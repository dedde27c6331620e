"""Bounded parallel work that Ctrl-C stops at once.

ThreadPoolExecutor joins its threads at exit, so one stalled request would hold the process for a
whole timeout. These threads are daemons, and their waits end when the caller gives up.
"""

import contextlib
import math
import queue
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future
from typing import Any, TypeVar

from kbackup._base import stopping
from kbackup._base.crews import start_thread
from kbackup._base.stopping import Cancelled as Cancelled
from kbackup._base.stopping import check_cancelled as check_cancelled
from kbackup._base.stopping import despite_cancellation as despite_cancellation
from kbackup._base.stopping import stop_with as stop_with
from kbackup._base.stopping import uninterrupted as uninterrupted

T = TypeVar("T")
R = TypeVar("R")

# How long the requests under way may take to finish after a stop, so that they can be reported.
_GRACE_SECONDS = 1.5


def pause(seconds: float) -> None:
    deadline = time.monotonic() + seconds
    while (left := deadline - time.monotonic()) > 0:
        check_cancelled()
        time.sleep(min(left, 0.1))
    check_cancelled()


@contextlib.contextmanager
def holding(semaphore: threading.Semaphore) -> Iterator[None]:
    """Hold the semaphore. The wait for it ends if the work is given up."""
    _acquire(semaphore)
    try:
        yield
    finally:
        semaphore.release()


def _acquire(semaphore: threading.Semaphore) -> None:
    while not semaphore.acquire(timeout=0.1):
        check_cancelled()


def wait_for(event: threading.Event, seconds: float = math.inf) -> bool:
    """Wait as `event.wait` does, but let the call's `cancel` event interrupt that."""
    deadline = time.monotonic() + seconds
    while not event.wait(min(stopping.LOOK_SECONDS, max(0, deadline - time.monotonic()))):
        stopping.check_interrupted()
        if time.monotonic() >= deadline:
            return False
    return True


def poll(check: Callable[[], T], seconds: float) -> T:
    """Call `check` until its result is true or the time is up, and return the last result.

    A slow check is repeated less often, since the server that it asks is probably busy.
    """
    deadline, delay = time.monotonic() + seconds, 0.02
    while True:
        began = time.monotonic()
        result, ended = check(), time.monotonic()
        if result or ended >= deadline:
            return result
        delay = min(max(delay, 8 * (ended - began)), 1.0)
        pause(min(delay, deadline - ended))
        delay *= 1.5


def in_background(work: Callable[[], R]) -> Callable[[], R]:
    """Start work that is safe to abandon, and return a function that waits for its result."""
    future: Future[R] = Future()
    done = threading.Event()

    def run() -> None:
        try:
            future.set_result(work())
        except BaseException as error:
            future.set_exception(error)
        done.set()

    def result() -> R:
        wait_for(done)
        return future.result()

    start_thread(run)
    return result


def finishes_within(work: Callable[[], object], seconds: float) -> bool:
    """Run `work` in a thread, and cancel it when the time is up. Returns whether it finished."""
    done, given_up = threading.Event(), threading.Event()

    def run() -> None:
        stop_with(given_up)
        try:
            work()
        finally:
            done.set()

    result = in_background(run)
    try:
        if not wait_for(done, seconds):
            return False
    finally:
        given_up.set()
    result()
    return True


def run_each(work: Callable[[T], object], items: Iterable[T], workers: int) -> None:
    def without_results(item: T) -> tuple[()]:
        work(item)
        return ()

    for _ in stream_each(without_results, items, workers):
        pass


def map_each(work: Callable[[T], R], items: Iterable[T], workers: int) -> list[R]:
    """Run `work` on the items in parallel, and return the results in the items' order."""
    results: dict[int, R] = {}

    def keep(numbered: tuple[int, T]) -> None:
        position, item = numbered
        results[position] = work(item)

    run_each(keep, enumerate(items), workers)
    return [results[position] for position in range(len(results))]


def stream_each(work: Callable[[T], Iterable[R]], items: Iterable[T], workers: int) -> Iterator[R]:
    """Run `work` on the items in parallel, and yield its output in any order.

    The first failure stops the rest.
    """
    pool = _Pool(work, iter(items), workers)
    try:
        pool.start_worker()
        while pool.working:
            kind, value = pool.next_message()
            if kind == "error":
                stopping.check_interrupted()  # The worker may have seen the event first.
                raise value
            if kind == "done":
                pool.working -= 1
            elif kind == "busy":
                pool.start_worker()
            else:
                pool.room.release()
                yield value
    finally:
        pool.stop()


class _Pool:
    """Threads that pull from one iterator. Threads start on demand, up to the limit."""

    def __init__(self, work: Callable[[Any], Iterable[Any]], items: Iterator[Any], most: int):
        self.outbox: queue.SimpleQueue[tuple[str, Any]] = queue.SimpleQueue()
        self.room = threading.Semaphore(2)
        self.working = 0
        self._work, self._items, self._most = work, items, most
        self._lock = threading.Lock()
        self._stop = threading.Event()
        self._stops = (*stopping.stops_for_workers(), self._stop)
        self._threads: list[threading.Thread] = []

    def start_worker(self) -> None:
        if len(self._threads) < self._most:
            self._threads.append(start_thread(self._run))
            self.working += 1

    def next_message(self) -> tuple[str, Any]:
        while stopping.may_be_interrupted():
            stopping.check_interrupted()
            with contextlib.suppress(queue.Empty):
                return self.outbox.get(timeout=stopping.LOOK_SECONDS)
        return self.outbox.get()

    def stop(self) -> None:
        self._stop.set()
        deadline = time.monotonic() + _GRACE_SECONDS
        for thread in self._threads:
            thread.join(max(0, deadline - time.monotonic()))

    def _run(self) -> None:
        stop_with(*self._stops)
        try:
            for position, item in enumerate(iter(self._next, None)):
                if position == 0:
                    self.outbox.put(("busy", None))
                for result in self._work(item[0]):
                    _acquire(self.room)
                    self.outbox.put(("result", result))
            self.outbox.put(("done", None))
        except BaseException as error:
            self.outbox.put(("error", error))

    def _next(self) -> tuple[Any] | None:
        check_cancelled()
        with self._lock:
            return next(((item,) for item in self._items), None)
