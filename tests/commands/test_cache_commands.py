"""Commands keep their cache entries while they run, and enforce the size limit when they return."""

import os

import numpy as np
import pytest

import randla_ssl
from randla_ssl.datasets.dataset import open_dataset
from randla_ssl.filesystem.cache_eviction import clean_cache
from randla_ssl.preprocessing.cache import use_cache
from randla_ssl.simulation import rooms
from tests.samples import TINY_SETTINGS, make_outdoor_scene


def open_first_generated_room():
    return open_dataset(data=None, val=None).train[0]


@pytest.mark.slow
def test_python_call_enforces_size_limit_on_return(tmp_path, monkeypatch):
    monkeypatch.setenv("RANDLA_SSL_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("RANDLA_SSL_CACHE_SIZE", "0")
    clouds = [make_outdoor_scene(0), make_outdoor_scene(1)]
    randla_ssl.train_weak(clouds, tmp_path / "run", "1%", pretrained="none", set=TINY_SETTINGS)
    assert list((tmp_path / "cache" / "scenes").iterdir()) == []


@pytest.mark.slow
def test_generated_room_is_leased_and_is_rebuilt_when_truncated(tmp_path, monkeypatch):
    monkeypatch.setenv("RANDLA_SSL_CACHE", str(tmp_path))
    monkeypatch.setattr(rooms, "generate_room", make_outdoor_scene)
    with use_cache():
        source = open_first_generated_room()
        clean_cache(tmp_path, max_bytes=0)
        expected = source.read().xyz.copy()
    os.truncate(source.path, 1000)
    with use_cache():
        np.testing.assert_array_equal(open_first_generated_room().read().xyz, expected)
