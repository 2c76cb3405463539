"""Benchmarks of accuracy, speed and memory, compared with other libraries and with targets."""
