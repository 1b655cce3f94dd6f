"""MLCommons' reference harnesses, unmodified, on seeded models or real ones. Nothing here imports torch."""

from mlconform.implementations.reference.implementation import ReferenceHarnesses

__all__ = ["ReferenceHarnesses"]
