"""Experiments on a shared split: comparison, tuning, statistics, tables and reports."""
