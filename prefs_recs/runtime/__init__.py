"""Shared infrastructure: errors, validation, progress, files, resource limits and parallelism."""
