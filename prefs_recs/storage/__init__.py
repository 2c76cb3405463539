"""Persistence: the model file and its migrations, and writers for tables and embeddings."""
