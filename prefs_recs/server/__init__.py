"""The HTTP server for a saved model."""

from prefs_recs.server.app import create_app
from prefs_recs.server.model_reloader import ModelReloader

__all__ = ["ModelReloader", "create_app"]
