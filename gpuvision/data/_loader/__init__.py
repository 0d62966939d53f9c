"""The loader: its order, prefetching and checkpoints."""

# Released pickles look for these here.
from ._loader import Loader, _no_pass

__all__ = ["Loader", "_no_pass"]
