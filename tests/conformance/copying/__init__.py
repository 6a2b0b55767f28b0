"""The checks that `copies.py` runs: each function named `check_...`."""
