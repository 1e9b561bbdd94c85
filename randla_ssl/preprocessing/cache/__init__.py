"""Prepared scenes and scratch arrays in the cache directory."""

from randla_ssl.preprocessing.cache.scenes import prepare_scenes, use_existing_ground
from randla_ssl.preprocessing.cache.scratch import create_scratch_array
from randla_ssl.preprocessing.cache.session import use_cache

__all__ = ["create_scratch_array", "prepare_scenes", "use_cache", "use_existing_ground"]
