"""A linear layer constructed directly from stored weights."""

from __future__ import annotations

import torch

from gemmd._client import Client
from gemmd._types import WeightInfo
from gemmd.torch._remote_tensor import make_remote_parameter
from gemmd.torch._stored_weight import StoredWeight, Usage


class RemoteLinear(torch.nn.Linear):
    """A `torch.nn.Linear` on pinned weights. `weight` is [n, k]."""

    def __init__(
        self, client: Client, weight: WeightInfo, bias: WeightInfo | None = None
    ) -> None:
        out_features, in_features = weight.shape
        super().__init__(in_features, out_features, bias=False, device="meta")
        self.remote_weight, self.remote_bias = weight, bias
        stored_weight = StoredWeight(client, weight, Usage.MATRIX)
        self.weight = make_remote_parameter(stored_weight, stored_weight.dtype)
        if bias is not None:
            stored_bias = StoredWeight(client, bias, Usage.BIAS)
            self.bias = make_remote_parameter(stored_bias, stored_bias.dtype)
