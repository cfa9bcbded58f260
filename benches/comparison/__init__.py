"""The parts of compare.py: timing, the record of a run, its table and its chart."""
