"""The former path of `mlconform.slurm.commands`."""

from mlconform.slurm.commands import *
