from types import SimpleNamespace

G_LOGGER = SimpleNamespace(ERROR=50)
