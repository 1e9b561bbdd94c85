"""The command-line interface of `tools/ablations.py`."""

import argparse
import concurrent.futures
import math
import os
import sys
import time
from collections.abc import Sequence
from typing import Any

from benchmarks.ablations.experiments import Job, list_jobs
from benchmarks.ablations.measurement import OUTPUT_DIRECTORY
from benchmarks.ablations.tables import format_tables
from benchmarks.validation_scans import get_data_directory
from randla_ssl.config.loading import build_config
from randla_ssl.errors import InputError
from randla_ssl.filesystem import write_atomically, write_json


def main(argv: Sequence[str] | None = None) -> None:
    """Run the unfinished jobs that the command line `argv` selects, and print and write the tables."""
    arguments, jobs = _parse_arguments(argv)
    # Whole comparisons finish first, and adjacent jobs have different sites, so their encoders train in parallel.
    rows = list(dict.fromkeys(job.row for job in jobs))
    ordered_jobs = sorted(jobs, key=lambda job: (job.priority, job.seed, job.column, rows.index(job.row)))
    pending_jobs = [job for job in ordered_jobs if job.read_miou() is None]
    print(f"{len(pending_jobs)} of {len(jobs)} runs are left.", file=sys.stderr)
    failure_count = 0 if arguments.report else _run_jobs(pending_jobs, arguments.processes)

    tables = format_tables(jobs)
    OUTPUT_DIRECTORY.mkdir(parents=True, exist_ok=True)
    with write_atomically(OUTPUT_DIRECTORY / "tables.md") as temporary_path:
        temporary_path.write_text(tables, encoding="utf-8")
    print(tables)
    if failure_count:
        raise SystemExit(f"{failure_count} runs failed. Repeat the command to try them again.")


def run_job(job: Job) -> str:
    """Measure a job's score and store it.

    Args:
        job: The job.

    Returns:
        The score and the duration, for the log.
    """
    start_time = time.monotonic()
    miou = job.measure_miou()
    write_json(job.result_path, miou)
    return f"{miou:.2f} in {time.monotonic() - start_time:.0f} s"


def _run_jobs(jobs: Sequence[Job], process_count: int) -> int:
    """Run `jobs` in worker processes that share the cores, and return how many failed."""
    if any(job.site_name != "rooms" for job in jobs):
        get_data_directory()
    thread_count = str(max(1, (os.process_cpu_count() or 1) // process_count))
    os.environ |= dict.fromkeys(["TF_NUM_INTRAOP_THREADS", "OMP_NUM_THREADS"], thread_count)
    os.environ |= {"TF_CPP_MIN_LOG_LEVEL": "3", "TF_ENABLE_ONEDNN_OPTS": "0"}
    failure_count = 0
    # TensorFlow does not release all memory of a finished run, so each job gets a new process.
    executor = concurrent.futures.ProcessPoolExecutor(process_count, max_tasks_per_child=1)
    try:
        futures = {executor.submit(run_job, job): job for job in jobs}
        for number, future in enumerate(concurrent.futures.as_completed(futures), 1):
            error = future.exception()
            failure_count += error is not None
            outcome = future.result() if error is None else f"failed: {error!r}"
            print(f"{number} of {len(jobs)}: {futures[future]}: {outcome}", file=sys.stderr)
    finally:
        executor.terminate_workers()
    return failure_count


def _parse_arguments(argv: Sequence[str] | None) -> tuple[argparse.Namespace, list[Job]]:
    parser = argparse.ArgumentParser(
        description="Run both papers' ablations and the default recipe's comparisons. Repeating the command resumes it."
    )
    parser.add_argument(
        "--tables", nargs="+", metavar="NAME", help="weak-ablation, semi-ablation, recipes, default-semi"
    )
    parser.add_argument("--sites", nargs="+", metavar="NAME", help="rooms, village, town")
    parser.add_argument("--columns", nargs="+", metavar="TITLE", help="1pt, spt, 1%%, 10%%, 20%%")
    parser.add_argument("--seeds", nargs="+", type=int, metavar="SEED", help="0 to 2, or to 4 for default-semi")
    parser.add_argument("--scale", type=float, default=1.0, help="factor on all step counts and time budgets")
    parser.add_argument("--set", nargs="+", default=[], metavar="KEY=VALUE", help="settings of the paper recipe's runs")
    parser.add_argument("--processes", type=int, default=os.process_cpu_count(), help="default: one for each core")
    parser.add_argument("--report", action="store_true", help="train nothing, and format the stored scores")
    arguments = parser.parse_args(argv)
    if not 0 < arguments.scale < math.inf or arguments.processes < 1:
        parser.error("--scale and --processes must be positive")
    try:
        jobs = list_jobs(arguments.scale, build_config(assignments=arguments.set).flatten(exclude_unset=True))
    except InputError as error:
        parser.error(str(error))
    for flag, attribute in {"tables": "table", "sites": "site_name", "columns": "column", "seeds": "seed"}.items():
        available_values: dict[Any, None] = dict.fromkeys(getattr(job, attribute) for job in jobs)
        values = getattr(arguments, flag) or available_values
        for value in values:
            if value not in available_values:
                parser.error(f"--{flag} {value}: expected one of {', '.join(map(str, available_values))}")
        jobs = [job for job in jobs if getattr(job, attribute) in values]
    return arguments, jobs
