"""The former path of `mlconform.engine_cache`."""

from mlconform.engine_cache import *

Entry = CachedEngine
