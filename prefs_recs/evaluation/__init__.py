"""Evaluation of a single model: options, ground truth and metrics."""
