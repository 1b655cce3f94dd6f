"""The GPUs of this host, through NVML, and leases on them. Nothing here changes a setting."""
