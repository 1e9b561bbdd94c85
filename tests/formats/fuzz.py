"""Fuzz the readers and writers with corrupt files, under a memory limit: `python -m tests.formats.fuzz MINUTES [SEED]`.

The only accepted outcomes are a result and an `InputError` that names a file. Failing inputs are saved in the printed
directory. After a crash or a timeout, the input remains in its subdirectory `work`.
"""

import collections
import faulthandler
import logging
import resource
import shutil
import sys
import tempfile
import time
import traceback
import warnings
from pathlib import Path

import numpy as np

from randla_ssl import convert, info
from randla_ssl.errors import InputError
from randla_ssl.formats import get_output_name, open_cloud, read_clicks, write_cloud
from tests.formats.cloud_samples import write_sample_files

MEMORY_LIMIT_BYTES = 2 << 30
TIMEOUT_SECONDS = 30
CLICKS_TEXT = 'Picked today\nX;Y;Z;Class\n1,5;2,5;3,5;"low; green"\n\n4;5,25;6;2\n'
TOKENS = [b"0", b"-1", b"4294967295", b"99999999999999999999", b"1e999", b"nan", b"list", b"\n", b"\r", b" ", b'"']
TOKENS += [b",", b";", b"#", b"\0", b"\xff\xff\xff\xff", b"\xff\xff\xff\x7f", b"\0\0\0\0", "é".encode()]


def mutate_bytes(original, rng):
    """Return `original` after one to three random edits, most of them in the header."""
    data = bytearray(original)
    for _ in range(rng.integers(1, 4)):
        max_position = min(len(data), rng.choice([400, 1500, 1 << 30]))
        position = rng.integers(max_position + 1)
        token = TOKENS[rng.integers(len(TOKENS))]
        length = rng.integers(1, 20)
        match rng.integers(7):
            case 0:
                del data[position:]
            case 1:
                del data[position : position + length]
            case 2:
                data[position:position] = token
            case 3:
                data[position:position] = data[position : position + 3 * length]
            case 4:
                data[position : position + len(token)] = token
            case _:
                data[position : position + 1] = rng.bytes(1)
    return bytes(data)


def run_file_operations(path, conversion_suffix):
    """Read, copy and convert `path`. Return the `InputError` that rejects it, or None."""
    try:
        if path.stem == "clicks":
            clicks = read_clicks(path)
            assert clicks.xyz.shape == (len(clicks.labels), 3)
            assert np.isfinite(clicks.xyz).all()
            return None
        summary = info(path)
        source = open_cloud(path)
        copy_path = path.with_name(f"copy-{get_output_name(source)}")
        extra_fields = {"score": np.zeros(source.count, "f4")}
        write_cloud(source, copy_path, np.full(source.count, 2), extra_fields, overwrite=True)
        convert(source, path.with_name(f"converted{conversion_suffix}"), overwrite=True)
        source.validate_projected()
    except InputError as error:
        assert str(error).startswith(str(path.parent)), error
        return error
    assert info(copy_path)["points"] == summary["points"]
    return None


def main(minutes, seed=0):
    resource.setrlimit(resource.RLIMIT_DATA, (MEMORY_LIMIT_BYTES, MEMORY_LIMIT_BYTES))
    logging.disable()
    warnings.simplefilter("error", RuntimeWarning)
    rng = np.random.default_rng(int(seed))
    directory = Path(tempfile.mkdtemp(prefix="fuzz-"))
    print(directory, flush=True)
    samples = {path.name: path.read_bytes() for path in write_sample_files(directory)}
    samples["clicks.csv"] = CLICKS_TEXT.encode()
    outcome_counts = collections.Counter()
    deadline = time.monotonic() + 60 * minutes
    while time.monotonic() < deadline:
        path = directory / "work" / rng.choice(list(samples))
        path.parent.mkdir()
        path.write_bytes(mutate_bytes(samples[path.name], rng))
        faulthandler.dump_traceback_later(TIMEOUT_SECONDS, exit=True)
        try:
            error = run_file_operations(path, rng.choice([".laz", ".ply", ".pcd", ".csv", ".npy"]))
            outcome_counts["rejected" if error else "read"] += 1
        except Exception:
            outcome_counts["failed"] += 1
            saved_path = shutil.copy(path, directory / f"failed-{outcome_counts['failed']}-{path.name}")
            print(saved_path, traceback.format_exc(-2))
        shutil.rmtree(path.parent)
    print(dict(outcome_counts))
    return outcome_counts["failed"] > 0


if __name__ == "__main__":
    sys.exit(main(*map(float, sys.argv[1:])))
