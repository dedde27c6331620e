"""Bounded parallel work that Ctrl-C stops at once.

ThreadPoolExecutor joins its threads at exit, so one stalled request would hold the process for a
whole timeout. These threads are daemons, and their waits end when the caller gives up.
"""

import queue
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager
from typing import Any, TypeVar

T = TypeVar("T")
R = TypeVar("R")

# How long the requests under way may take to finish after a stop, so that they can be reported.
_GRACE_SECONDS = 1.5

_local = threading.local()


class Cancelled(BaseException):
    """The work that this thread belongs to was given up."""


def stop_with(event: threading.Event) -> None:
    """Make this thread's pauses raise Cancelled once the event is set."""
    _local.stops = (*getattr(_local, "stops", ()), event)


@contextmanager
def uninterrupted() -> Iterator[None]:
    """Hold off cancellation, for steps that would do harm if only the first were taken."""
    check_cancelled()
    with despite_cancellation():
        yield


@contextmanager
def despite_cancellation() -> Iterator[None]:
    """Go on even if the work was given up, for steps that clean up after it."""
    stops, _local.stops = getattr(_local, "stops", ()), ()
    try:
        yield
    finally:
        _local.stops = stops


def check_cancelled() -> None:
    for stop in getattr(_local, "stops", ()):
        if stop.is_set():
            raise Cancelled


def pause(seconds: float) -> None:
    deadline = time.monotonic() + seconds
    while (left := deadline - time.monotonic()) > 0:
        check_cancelled()
        time.sleep(min(left, 0.1))
    check_cancelled()


@contextmanager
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


def poll(check: Callable[[], T], seconds: float) -> T:
    """Call `check` until its result is true or the time is up, and return the last result."""
    deadline, delay = time.monotonic() + seconds, 0.02
    while not (result := check()) and (left := deadline - time.monotonic()) > 0:
        pause(min(delay, left))
        delay = min(delay * 1.5, 1.0)
    return result


def in_background(work: Callable[[], R]) -> Callable[[], R]:
    """Start work that is safe to abandon, and return a function that waits for its result."""
    future: Future[R] = Future()

    def run() -> None:
        try:
            future.set_result(work())
        except BaseException as error:
            future.set_exception(error)

    threading.Thread(target=run, daemon=True, name="kbackup").start()
    return future.result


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
        if not done.wait(seconds):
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
            kind, value = pool.outbox.get()
            if kind == "error":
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
        self._stops = (*getattr(_local, "stops", ()), self._stop)
        self._threads: list[threading.Thread] = []

    def start_worker(self) -> None:
        if len(self._threads) < self._most:
            thread = threading.Thread(target=self._run, daemon=True, name="kbackup")
            thread.start()
            self._threads.append(thread)
            self.working += 1

    def stop(self) -> None:
        self._stop.set()
        deadline = time.monotonic() + _GRACE_SECONDS
        for thread in self._threads:
            thread.join(max(0, deadline - time.monotonic()))

    def _run(self) -> None:
        _local.stops = self._stops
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
