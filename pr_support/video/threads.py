"""Decoding in threads, which the codecs allow, so that a model need not wait for its frames."""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

MAX_THREADS = 8  # each holds a frame in memory, and several videos may be read at once
THREADS = min(MAX_THREADS, os.cpu_count() or 1)


def ahead(function: Callable[[Any], Any], items: Iterable[Any], threads: int = THREADS) -> Iterator[Any]:
    """`map`, with each thread one item ahead of the consumer and no more, so that memory stays bounded."""
    with ThreadPoolExecutor(threads) as pool:
        pending: deque[Future] = deque()
        for item in items:
            pending.append(pool.submit(function, item))
            if len(pending) > threads:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
