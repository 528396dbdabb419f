"""A runtime monitor for robot policies: actions, state and logits in, an early alarm out."""

import lazy_loader

__version__ = "0.3.0"

# The names in __init__.pyi, each imported on first use, so that a control loop never pays for Arrow or SciPy.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
