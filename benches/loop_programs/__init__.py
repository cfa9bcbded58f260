"""The programs of loops.py. Each module mirrors the one of its name in benches/loops."""
