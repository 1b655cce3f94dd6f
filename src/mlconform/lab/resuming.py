"""The former path of `mlconform.slurm.resuming`."""

from mlconform.slurm.resuming import *
