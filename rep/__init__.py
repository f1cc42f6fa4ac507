"""Cloud Foundry Diego's cell agent. The public surface is listed in docs/architecture.md."""

__version__ = "0.1.0"
__all__ = ["__version__"]
