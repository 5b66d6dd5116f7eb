"""Runs the matrix multiplications of a PyTorch model on gemmd, for inference."""

from gemmd.torch._offload import offload
from gemmd.torch._remote_linear import RemoteLinear
from gemmd.torch._remote_tensor import RemoteTensor

__all__ = ["RemoteLinear", "RemoteTensor", "offload"]
