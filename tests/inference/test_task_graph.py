"""Running tasks in the order of their dependencies."""

from randla_ssl.errors import InputError
from randla_ssl.inference.task_graph import Task, TaskResult, run_tasks


def raise_input_error():
    raise InputError("a.laz: is damaged")


def test_failure_stops_only_dependent_tasks_and_temporary_files_are_deleted(tmp_path):
    temporary_directory = tmp_path / "tile"
    temporary_directory.mkdir()
    tasks = {
        "dependent": Task("b.laz", lambda: 1, ["failing"], temporary_directory),
        "failing": Task("a.laz", raise_input_error),
        "independent": Task("c.laz", lambda: 2),
    }
    assert list(run_tasks(tasks)) == [
        ("failing", TaskResult(error="a.laz: is damaged")),
        ("dependent", TaskResult(error="a.laz: is damaged")),
        ("independent", TaskResult(2)),
    ]
    assert not temporary_directory.exists()
