"""One function for each kernel, with its gradient and its reference implementation."""
