"""RandLA-Net, and ways to train it on few labels. Each command is also a function."""

import os

import lazy_loader

__version__ = "0.2.0"

# TensorFlow otherwise returns each freed tensor to the system, and a third of a step is spent on page faults.
os.environ.setdefault("TF_CPU_ALLOCATOR_USE_BFC", "true")

# The names in __init__.pyi are imported on first use, because TensorFlow takes seconds to load.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
