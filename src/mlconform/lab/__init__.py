"""The lab file: `labfile`, `hosts`, `known_failures` and `variants`. The other modules are former paths."""
