"""Both papers' ablations over several seeds, and the comparisons of the default recipe. See docs/reproducing.md."""
