"""One training loop for each method, readable beside its paper."""
