"""In-memory data: id maps, interactions, item metadata, weights and splits. No file I/O."""
