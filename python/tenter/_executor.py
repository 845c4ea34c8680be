"""A search whose measurements run on a `concurrent.futures.Executor`."""

import time
import uuid
from concurrent.futures import FIRST_COMPLETED, BrokenExecutor, Executor, Future, wait

from tenter import _core as te


def measure(message: bytes, _: str) -> bytes:
    """Runs on a worker. The second argument keeps Dask from answering with an earlier result."""
    return te._measure_candidate(message)


def search_on(executor: Executor, session: te._TuneSession, parallel: int) -> te.Tuned:
    """Keeps up to `parallel` requests out until the search ends."""
    out: dict[Future[bytes], tuple[int, float]] = {}  # each request, and when to give up on it
    try:
        while True:
            while len(out) < parallel and (request := session.ask()) is not None:
                number, message, patience = request
                future = executor.submit(measure, message, uuid.uuid4().hex)
                out[future] = number, time.monotonic() + patience
            if not out:
                return session.result()
            first_deadline = min(deadline for _, deadline in out.values())
            wait(out, first_deadline - time.monotonic(), FIRST_COMPLETED)
            for future, (number, deadline) in list(out.items()):
                if future.done() or time.monotonic() >= deadline:
                    del out[future]
                    settle(session, number, future)
    except BrokenExecutor as error:
        raise te.DeviceError(
            "the executor takes no more work, as a process pool does once a worker has died. "
            "With `records`, a new search goes on from here"
        ) from error
    finally:
        for future in out:
            future.cancel()


def settle(session: te._TuneSession, number: int, future: Future[bytes]) -> None:
    """Tells the search what became of a request."""
    if not future.done() or future.cancelled():
        future.cancel()
        session.lose(number, "its worker did not answer in time")
    elif (error := future.exception()) is None:
        session.tell(number, future.result())
    elif isinstance(error, te.ArgumentError | te.DefinitionError | te.ScheduleError):
        raise error  # the request is bad, so no other worker would do better
    else:
        session.lose(number, f"{type(error).__name__}: {error}")
