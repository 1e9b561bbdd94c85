"""The spatial index of the files that are being labeled."""
