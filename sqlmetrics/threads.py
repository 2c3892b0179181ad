"""Background threads, which are reused, since DuckDB takes a millisecond to set up a new one."""

import os
from collections.abc import Callable
from concurrent.futures import Future
from functools import cache
lazy from concurrent.futures import ThreadPoolExecutor


@cache
def _get_thread_pool(process_id: int) -> ThreadPoolExecutor:
    return ThreadPoolExecutor(max_workers=256, thread_name_prefix="sqlmetrics")


def start_in_thread[T](task: Callable[[], T]) -> Future[T]:
    """Run `task` in a worker thread, or in this thread once the main thread has ended."""
    try:
        return _get_thread_pool(os.getpid()).submit(task)
    except RuntimeError as error:
        if "shutdown" not in str(error):
            raise
    future = Future[T]()
    future.set_result(task())
    return future
