"""Lists the tensors of a model, and selects those that offload() moves."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import NamedTuple

import torch

from gemmd.torch._stored_weight import Usage

FLOAT_DTYPES = (
    torch.float8_e4m3fn,
    torch.bfloat16,
    torch.float16,
    torch.float32,
    torch.float64,
)


class Binding(NamedTuple):
    """A module attribute that holds a tensor."""

    module: torch.nn.Module
    attribute: str
    name: str  # The key in the model's state_dict().
    usage: Usage | None  # None if the module does not pass the tensor to a matmul.


@dataclass
class ModelTensor:
    """A parameter or buffer. A tied or shared one has several bindings."""

    tensor: torch.Tensor
    bindings: list[Binding] = field(default_factory=list)
    # The names under which it may be stored, in lookup order. A put uses the first.
    names: list[str] = field(default_factory=list)

    def get_usage(self) -> Usage | None:
        """Returns None for a tensor that stays local."""
        usages = {binding.usage for binding in self.bindings}
        if Usage.MATRIX in usages:
            return Usage.MATRIX if len(usages) == 1 else Usage.TIED_MATRIX
        return Usage.BIAS if Usage.BIAS in usages else None

    def is_required(self) -> bool:
        """Returns whether offload() fails if it cannot move this tensor."""
        return any(x.usage and type(x.module) is torch.nn.Linear for x in self.bindings)

    def replace_tensor(self, replacement: torch.Tensor) -> None:
        """Rebinds every attribute, preserving ties and attributes of the tensor."""
        vars(replacement).update(vars(self.tensor))
        for binding in self.bindings:
            setattr(binding.module, binding.attribute, replacement)


def _is_plain_float_parameter(tensor: torch.Tensor) -> bool:
    """Excludes the tensor subclasses of quantization libraries, and lazy parameters."""
    return (
        type(tensor) is torch.nn.Parameter
        and tensor.dtype in FLOAT_DTYPES
        and tensor.layout == torch.strided
    )


def _classify_parameters(path: str, module: torch.nn.Module) -> dict[str, Usage]:
    """Returns the usage of each direct parameter that `module` passes to a matmul."""
    ranks = {
        name: parameter.ndim
        for name, parameter in module._parameters.items()
        if parameter is not None and _is_plain_float_parameter(parameter)
    }
    module_class = type(module)
    # A subclass that overrides forward() may read its weight on every call.
    is_linear = module_class.forward is torch.nn.Linear.forward
    if (is_linear or module_class.__name__ == "Conv1D") and ranks.get("weight") == 2:
        names = ["weight", "bias"]
    elif module_class.forward is torch.nn.MultiheadAttention.forward:
        names = [f"{x}_proj_weight" for x in ("in", "q", "k", "v")] + ["in_proj_bias"]
    elif "experts" in path.rpartition(".")[2] or "Experts" in module_class.__name__:
        names = [name for name, rank in ranks.items() if rank == 3]
    else:
        names = []
    return {
        x: Usage.BIAS if ranks[x] == 1 else Usage.MATRIX for x in names if x in ranks
    }


def list_model_tensors(model: torch.nn.Module) -> list[ModelTensor]:
    """Returns each distinct parameter and buffer of `model`."""
    tensors: dict[int, ModelTensor] = {}
    declared_ties: list[set[str]] = []
    for path, module in model.named_modules(remove_duplicate=False):
        stem = f"{path}." if path else ""
        usages = _classify_parameters(path, module)
        for attribute, tensor in (module._parameters | module._buffers).items():
            if tensor is not None:
                binding = Binding(
                    module, attribute, stem + attribute, usages.get(attribute)
                )
                tensors.setdefault(id(tensor), ModelTensor(tensor)).bindings.append(
                    binding
                )
        # Moving a model to the meta device unties its parameters, but Transformers
        # also records the ties by name.
        for tie in getattr(module, "all_tied_weights_keys", {}).items():
            declared_ties.append({stem + name for name in tie})
    for entry in tensors.values():
        entry.names = [
            x.name for x in sorted(entry.bindings, key=lambda x: not x.usage)
        ]
        if entry.tensor.is_meta:
            ties = [tie for tie in declared_ties if not tie.isdisjoint(entry.names)]
            entry.names += sorted(set().union(*ties).difference(entry.names))
    return list(tensors.values())
