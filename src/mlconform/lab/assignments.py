"""The former path of `mlconform.slurm.assignments`."""

from mlconform.slurm.assignments import *
