"""Fitting on a holdout of the training data: hyperparameters, the trend and item features."""
