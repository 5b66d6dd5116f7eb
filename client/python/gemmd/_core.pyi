from typing import Any, TypeAlias

import numpy.typing as npt

_Spec: TypeAlias = tuple[int, tuple[int, ...]]  # The type's index, and the shape.
_Packed: TypeAlias = tuple[npt.NDArray[Any], int]  # An array, and its type's index.
_Ref: TypeAlias = tuple[str, str]  # A name, and a version or "".
_Operand: TypeAlias = _Packed | _Ref | None
_Info: TypeAlias = tuple[str, str, _Spec]

VERSION: str

class Tensor:
    @property
    def spec(self) -> _Spec: ...
    def __buffer__(self, flags: int, /) -> memoryview: ...

def convert(packed: _Packed, dtype: int, /) -> Tensor: ...

class Call:
    def __init__(self, timeout: float | None) -> None: ...
    def cancel(self) -> None: ...

class Product(Call):
    def fill(
        self,
        # a, b, c, bias, scale_a, scale_b, out
        tensors: tuple[
            _Packed,
            _Operand,
            _Packed | None,
            _Operand,
            _Operand,
            _Operand,
            _Packed | None,
        ],
        # trans_a, trans_b, alpha, beta, activation, out_dtype, precision, split_k,
        # round_a, top_k
        values: tuple[
            bool, bool, float, float | None, int, int | None, int, int, bool, int | None
        ],
        /,
    ) -> None: ...
    def take_d(self) -> Tensor: ...
    def take_indices(self) -> Tensor: ...
    def report(self) -> tuple[tuple[str, str, str, str], float, float, int]: ...

class Mailbox:
    def __init__(self, socket: int, /) -> None: ...
    def collect(self) -> list[Any]: ...

_Status: TypeAlias = tuple[
    str, str, dict[str, str], dict[str, int], dict[str, tuple[int, int]]
]
_Infos: TypeAlias = list[_Info]

class Client:
    def __init__(
        self,
        texts: dict[str, str | None],
        tls: bool | None,
        timeout: float,
        connections: int,
    ) -> None: ...
    def close(self) -> None: ...
    def run(self, product: Product, /) -> None: ...
    def start(self, product: Product, mailbox: Mailbox, token: object, /) -> None: ...
    def put(
        self, call: Call, name: str, packed: _Packed, overwrite: bool, /
    ) -> _Info: ...
    def get(self, call: Call, ref: _Ref, /) -> Tensor: ...
    def describe(self, call: Call, ref: _Ref, /) -> _Info: ...
    def list(self, call: Call, prefix: str, /) -> _Infos: ...
    def delete(self, call: Call, name: str, /) -> None: ...
    def status(self, call: Call, /) -> _Status: ...
