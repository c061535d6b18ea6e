"""PAC-Bayes certificates for the L2 adversarial risk of smoothed image classifiers.

The names in `__all__` are the public interface. They load on first use, since torch takes seconds to import.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from pacsmooth.runtime.garbage import gc_paused
from pacsmooth.runtime.provenance import VERSION as __version__

if TYPE_CHECKING:
    from pacsmooth.api.call import certify
    from pacsmooth.certifying.certificate import Certificate
    from pacsmooth.certifying.protocol import Certifier
    from pacsmooth.nets.posterior import Posterior
    from pacsmooth.reports.certificate import write_report
    from pacsmooth.reports.lookup import report
    from pacsmooth.runs.classifier import load
    from pacsmooth.runs.results import results
    from pacsmooth.stats.intervals import kl_inverse

__all__ = [
    "Certificate",
    "Certifier",
    "Posterior",
    "__version__",
    "certify",
    "kl_inverse",
    "load",
    "report",
    "results",
    "write_report",
]

# The module that defines each public name.
_MODULES = {
    "Certificate": "certifying.certificate",
    "Certifier": "certifying.protocol",
    "Posterior": "nets.posterior",
    "certify": "api.call",
    "kl_inverse": "stats.intervals",
    "load": "runs.classifier",
    "report": "reports.lookup",
    "results": "runs.results",
    "write_report": "reports.certificate",
}


def __getattr__(name: str) -> Any:
    """Import the module that defines a public name, and return the object of that name."""
    if name not in _MODULES:
        raise AttributeError(f"module 'pacsmooth' has no attribute '{name}'")
    with gc_paused():
        return getattr(import_module(f"pacsmooth.{_MODULES[name]}"), name)
