"""Generated scenes, and the scanners that sample them."""
