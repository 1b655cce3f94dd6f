"""The former path of `mlconform.slurm.jobs`."""

from mlconform.slurm.jobs import *

Job = SlurmJob
