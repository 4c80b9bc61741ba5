import warnings
from importlib import import_module


def sdk(name):
    """Imported late, because each takes a second, and some warn of their own dependencies."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return import_module(name)
