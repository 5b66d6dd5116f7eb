"""The baseline: a PyTorch linear layer for Triton's Python backend."""

import json

import numpy as np
import torch
import triton_python_backend_utils as triton


class TritonPythonModel:
    def initialize(self, args: dict[str, str]) -> None:
        config = json.loads(args["model_config"])
        path, device = (
            config["parameters"][key]["string_value"] for key in ("weight", "device")
        )
        self.weight = torch.from_numpy(np.load(path)).to(device)
        self.y, self.x = (
            torch.empty(
                (config["max_batch_size"], size),
                dtype=self.weight.dtype,
                pin_memory=self.weight.is_cuda,
            )
            for size in self.weight.shape
        )
        for row_count in 1, 2, 8, 16, 32, 64, 128, 256, 512:  # Loads cuBLAS's kernels.
            self.run_linear(row_count)

    def run_linear(self, row_count: int) -> torch.Tensor:
        x = self.x[:row_count].to(self.weight.device, non_blocking=True)
        return self.y[:row_count].copy_(torch.nn.functional.linear(x, self.weight))

    def execute(self, requests: list) -> list[triton.InferenceResponse]:
        """Runs one matmul for all the requests that Triton has batched."""
        inputs = [request.inputs()[0].as_numpy() for request in requests]
        end_offsets = np.cumsum([len(x) for x in inputs])
        np.concatenate(inputs, out=self.x[: end_offsets[-1]].numpy())
        y = self.run_linear(end_offsets[-1])
        return [
            triton.InferenceResponse([triton.Tensor("y", output)])
            for output in np.split(y.numpy(), end_offsets[:-1])
        ]
