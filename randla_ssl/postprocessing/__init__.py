"""Products of classified clouds: comparisons with a reference, confidence summaries and terrain rasters."""
