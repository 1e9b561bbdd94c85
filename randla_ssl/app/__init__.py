"""The labeling page. docs/architecture.md describes how its parts fit together.

The page shows its first points before TensorFlow is loaded, so only `learning` may import it at module level.
"""
