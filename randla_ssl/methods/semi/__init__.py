"""Superpoint-guided semi-supervision (Deng et al., 2022), and its baselines."""
