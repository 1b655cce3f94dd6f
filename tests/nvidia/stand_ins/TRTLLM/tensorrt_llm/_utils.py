import torch


def str_dtype_to_torch(name):
    return getattr(torch, name)
