"""The inference pipeline (score, rescore, filter, top-k, rerank), explanations and similarity."""
