"""The matmul cases that bench_features.py times. Nothing is tuned to their shapes."""

import functools
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

import ml_dtypes
import numpy as np

DTYPES = {
    "bf16": np.dtype(ml_dtypes.bfloat16),
    "f16": np.dtype("f2"),
    "f32": np.dtype("f4"),
    "f64": np.dtype("f8"),
    "f8_e4m3": np.dtype(ml_dtypes.float8_e4m3fn),
    "i8": np.dtype("i1"),
    "i32": np.dtype("i4"),
}
DTYPE_NAMES = {dtype: name for name, dtype in DTYPES.items()}

# Small integers, so that every result is exact. The length is prime.
VALUE_POOL = np.random.default_rng(0).integers(-2, 3, 100_003).astype("f4")


def make_array(shape: tuple[int, ...], dtype: str = "bf16") -> np.ndarray:
    return np.resize(np.roll(VALUE_POOL, sum(shape)).astype(DTYPES[dtype]), shape)


@dataclass
class MatmulCase:
    a: np.ndarray
    b: np.ndarray
    options: dict = field(default_factory=dict)  # Keyed by proto field name.
    is_b_inline: bool = False  # If false, B is the stored weight "b".
    c: np.ndarray | None = None
    bias: np.ndarray | None = None

    def get_inline_operands(self) -> dict[str, np.ndarray]:
        arrays = self.a, self.b if self.is_b_inline else None, self.c, self.bias
        named_operands = zip(("a", "b", "c", "bias"), arrays, strict=True)
        return {name: x for name, x in named_operands if x is not None}

    def get_transposed_operands(self) -> Iterator[np.ndarray]:
        return (
            x.swapaxes(-1, -2) if self.options.get(flag) else x
            for x, flag in ((self.a, "trans_a"), (self.b, "trans_b"))
        )

    def count_operations(self) -> int:
        a, b = self.get_transposed_operands()
        return 2 * a.size * b.shape[-1]

    @functools.cached_property
    def expected_sample(self) -> tuple[tuple, np.ndarray]:
        """An index that selects a sample of D, and the expected values there."""
        a, b = self.get_transposed_operands()
        rows = np.linspace(0, a.shape[-2] - 1, 3, dtype=int)
        columns = slice(None, None, 1 if "top_k" in self.options else 29)
        index = ..., rows, columns
        # einsum avoids BLAS, whose threads would spin during the next measurement.
        sampled_operands = a[..., rows, :].astype("f4"), b[..., columns].astype("f4")
        expected = np.einsum("...mk,...kn->...mn", *sampled_operands)
        if self.c is not None:
            expected += self.c[index].astype("f4") + self.bias[columns].astype("f4")
            expected = np.maximum(expected, 0)
        if "top_k" in self.options:
            expected = -np.sort(-expected)[..., : self.options["top_k"]]
        return index, expected

    def verify_result(self, d: np.ndarray) -> None:
        index, expected = self.expected_sample
        assert np.array_equal(d[index], expected.astype(d.dtype))


def make_case_factories(m: int, n: int, k: int) -> dict[str, Callable[[], MatmulCase]]:
    """Returns a MatmulCase factory for each feature name."""

    def make_linear_case(
        dtype: str, a: np.ndarray | None = None, **options: object
    ) -> MatmulCase:
        a = make_array((m, k), dtype) if a is None else a
        return MatmulCase(a, make_array((n, k), dtype), {"trans_b": True, **options})

    def make_batched_case(
        batch_count: int, *sizes: float, is_b_inline: bool = True
    ) -> MatmulCase:
        m, n, k = (max(1, round(size)) for size in sizes)
        return MatmulCase(
            make_array((batch_count, m, k)),
            make_array((batch_count, k, n)),
            is_b_inline=is_b_inline,
        )

    def make_epilogue_case() -> MatmulCase:
        options = {"beta": 1.0, "activation": "relu"}
        c, bias = make_array((m, n)), make_array((n,), "f32")
        return MatmulCase(
            make_array((m, k)), make_array((k, n)), options, c=c, bias=bias
        )

    small_batch_count = 1 + math.isqrt(m) // 5
    return {
        name: functools.partial(make_linear_case, name)
        for name in DTYPES
        if name != "i32"
    } | {
        "tf32": lambda: make_linear_case("f32", precision="tf32"),
        "round_a": lambda: make_linear_case(
            "bf16", make_array((m, k), "f32"), round_a=True
        ),
        "trans_a": lambda: make_linear_case("bf16", make_array((k, m)), trans_a=True),
        "column_major": lambda: make_linear_case("bf16", make_array((k, m)).T),
        "top_k": lambda: make_linear_case("bf16", top_k=7),
        "c_bias_relu": make_epilogue_case,
        "b_sent": lambda: MatmulCase(
            make_array((m, k)), make_array((k, n)), is_b_inline=True
        ),
        "few_rows_b_sent": lambda: MatmulCase(
            make_array((5, k)), make_array((k, m)), is_b_inline=True
        ),
        "stack": lambda: make_batched_case(
            small_batch_count, m / small_batch_count, n / 2, k / 2
        ),
        "stack_of_small": lambda: make_batched_case(m, 43, 29, 37),
        "stack_resident": lambda: make_batched_case(
            small_batch_count, m / small_batch_count, n / 2, k / 2, is_b_inline=False
        ),
        "deep": lambda: MatmulCase(
            make_array((23, m * 131)), make_array((m * 131, 19))
        ),
        "narrow": lambda: MatmulCase(make_array((m * 211, 13)), make_array((13, 11))),
    }
