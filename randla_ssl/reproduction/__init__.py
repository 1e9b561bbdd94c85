"""The papers' result tables, and the runs that fill them."""
