"""The former path of `mlconform.slurm.submission`."""

from mlconform.slurm.submission import *
