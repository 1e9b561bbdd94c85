"""Speed and accuracy benchmarks, which the scripts in `tools/` run."""
