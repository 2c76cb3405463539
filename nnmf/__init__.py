"""A biased matrix factorisation network trained with RMSProp(k), in NumPy and SciPy.

Implements Feigl and Bogdan, "Collaborative Filtering with Neural Networks". Equation numbers in
this package refer to that paper.
"""

from nnmf.model import BiasedMF, DivergenceError, Epoch
from nnmf.network import compute_paired_dots
from nnmf.schedule import get_default_batch_size
from nnmf.settings import Settings

__all__ = [
    "BiasedMF",
    "DivergenceError",
    "Epoch",
    "Settings",
    "compute_paired_dots",
    "get_default_batch_size",
]
