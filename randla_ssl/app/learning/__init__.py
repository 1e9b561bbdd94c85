"""The model behind the labeling page, and what it learns from each edit. This package loads TensorFlow."""
