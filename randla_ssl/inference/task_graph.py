"""Run tasks that exchange their data through files, in this process or on a Dask cluster."""

import contextlib
import graphlib
import heapq
import shutil
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from concurrent import futures
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from randla_ssl.errors import InputError

if TYPE_CHECKING:
    import distributed

CONNECTION_TIMEOUT_SECONDS = 10
# More tasks would only fill the disk with temporary files that wait for their consumers.
MAX_TASKS_PER_THREAD = 2


class Task(NamedTuple):
    """One step of a prediction.

    Attributes:
        name: What it works on, for messages.
        function: Takes no argument. It can be pickled, and repeated if its worker dies.
        dependencies: The keys of the tasks that must succeed first.
        temporary_directory: A directory of files that no later task reads. It is deleted when the task has ended.
    """

    name: str
    function: Callable[[], Any]
    dependencies: Sequence[Hashable] = ()
    temporary_directory: Path | None = None


class TaskResult(NamedTuple):
    """The outcome of a task, which a worker returns to the client because its log does not reach the user.

    Attributes:
        value: What its function returned.
        error: The message of its failure or of a dependency's. It is empty on success.
    """

    value: Any = None
    error: str = ""


@contextlib.contextmanager
def connect_to_cluster(scheduler_address: str | None) -> Iterator[distributed.Client | None]:
    """Connect to a Dask scheduler.

    Args:
        scheduler_address: Its address, or None to connect to nothing.

    Yields:
        The `client` argument of `run_tasks`.

    Raises:
        InputError: Dask is not installed, or the scheduler cannot be reached.
    """
    if not scheduler_address:
        yield None
        return
    try:
        import distributed
    except ImportError:
        raise InputError('--scheduler needs Dask: pip install ".[dask]"') from None
    try:
        client = distributed.Client(scheduler_address, timeout=CONNECTION_TIMEOUT_SECONDS)
    except (OSError, ValueError) as error:
        raise InputError(f"--scheduler {scheduler_address}: {error}") from None
    with client:
        yield client


def run_tasks(tasks: Mapping[Any, Task], client: distributed.Client | None = None) -> Iterator[tuple[Any, TaskResult]]:
    """Run each task after its dependencies. A failure stops only the tasks that depend on it.

    Args:
        tasks: The tasks by key, in the order of their priority.
        client: A Dask client, or None to run one task at a time in this thread.

    Yields:
        Each task's key and result, in the order of completion.
    """
    keys = list(tasks)
    priorities = {key: index for index, key in enumerate(keys)}
    sorter = graphlib.TopologicalSorter({key: task.dependencies for key, task in tasks.items()})
    sorter.prepare()
    ready_priorities: list[int] = []
    future_to_key: dict[futures.Future, Hashable] = {}
    errors: dict[Hashable, str] = {}
    while sorter.is_active():
        for key in sorter.get_ready():
            heapq.heappush(ready_priorities, priorities[key])
        capacity = 1 if client is None else MAX_TASKS_PER_THREAD * max(1, sum(client.nthreads().values()))
        while ready_priorities and len(future_to_key) < capacity:
            key = keys[heapq.heappop(ready_priorities)]
            future_to_key[_submit_task(tasks[key], errors, client)] = key
        for future in futures.wait(future_to_key, return_when=futures.FIRST_COMPLETED).done:
            key = future_to_key.pop(future)
            task = tasks[key]
            # A remote task raises if, for example, its worker is killed for lack of memory.
            exception = future.exception()
            result = TaskResult(error=f"{task.name}: {exception}") if exception else future.result()
            if result.error:
                errors[key] = result.error
            if task.temporary_directory:
                shutil.rmtree(task.temporary_directory, ignore_errors=True)
            sorter.done(key)
            yield key, result


def _submit_task(task: Task, errors: Mapping[Hashable, str], client: distributed.Client | None) -> futures.Future:
    """Start `task`, unless one of its dependencies is in `errors`. Without `client`, the future is already done."""
    error = next((errors[key] for key in task.dependencies if key in errors), "")
    if client is not None and not error:
        return client.get_executor(pure=False).submit(_call_function, task.function)
    future: futures.Future = futures.Future()
    future.set_result(TaskResult(error=error) if error else _call_function(task.function))
    return future


def _call_function(function: Callable[[], Any]) -> TaskResult:
    try:
        return TaskResult(function())
    except (InputError, OSError) as error:
        return TaskResult(error=str(error))
