"""Run NumPy and TensorFlow calls, which release the interpreter lock, on several cores."""

import contextvars
import os
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor

# Further threads would mostly wait for the interpreter lock.
MAX_THREAD_COUNT = 8


def map_in_threads[T, R](
    function: Callable[[T], R], items: Iterable[T], max_thread_count: int = MAX_THREAD_COUNT
) -> Iterator[R]:
    """Apply a function concurrently, with the caller's context variables.

    Args:
        function: A thread-safe function.
        items: Its arguments. They are consumed only a few items ahead of the results.
        max_thread_count: An upper bound on the concurrent calls, besides the number of cores.

    Yields:
        The results, in the order of `items`.
    """
    context = contextvars.copy_context()
    thread_count = min(os.process_cpu_count() or 1, max_thread_count)
    with ThreadPoolExecutor(thread_count) as executor:
        yield from executor.map(lambda item: context.copy().run(function, item), items, buffersize=3 * thread_count)


def run_in_threads[T](function: Callable[[T], None], items: Iterable[T]) -> None:
    """Call `function` on each of `items` concurrently, and wait for all calls."""
    for _ in map_in_threads(function, items):
        pass


def split_range(count: int, chunk_size: int) -> Iterator[slice]:
    """Yield consecutive slices of at most `chunk_size` that cover `range(count)`."""
    for start in range(0, count, chunk_size):
        yield slice(start, min(start + chunk_size, count))
