"""Lets PyTorch's CPU build stand in for its CUDA build: what is sent to the GPU stays where it is."""

import functools


def _on_cpu(function):
    def cpu_for_cuda(value):
        return "cpu" if isinstance(value, str) and value.startswith("cuda") else value

    @functools.wraps(function)
    def call(*args, **kwargs):
        return function(*map(cpu_for_cuda, args), **{k: cpu_for_cuda(v) for k, v in kwargs.items()})

    return call


def add_cuda(torch):
    torch.tensor = _on_cpu(torch.tensor)
    torch.Tensor.to = _on_cpu(torch.Tensor.to)
    torch.Tensor.pin_memory = lambda tensor: tensor
    torch.Tensor.is_pinned = lambda _: True
    torch.cuda.set_device = lambda _: None
    torch.cuda.synchronize = lambda *_: None
    torch.set_num_threads(1)  # More only fight over a small machine's cores.
