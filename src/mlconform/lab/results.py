"""The former path of `mlconform.slurm.results`."""

from mlconform.slurm.results import *
