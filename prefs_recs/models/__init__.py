"""The `Recommender` base class, hyperparameters, the registry, and one module for each model."""
