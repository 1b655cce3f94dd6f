"""A night of `mlconform lab`: a Slurm job for each kind of GPU, followed to its end and merged."""
