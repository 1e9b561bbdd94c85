"""Write Cloud Optimized Point Clouds (COPC 1.0). They are LAZ files, so `formats.las` reads them."""
