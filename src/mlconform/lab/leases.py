"""The former path of `mlconform.hardware.leases`."""

from mlconform.hardware.leases import *
