"""Compares matmul results with NumPy's. Small integer inputs make them exact."""

import tracemalloc

import gemmd
import ml_dtypes
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import mutually_broadcastable_shapes
from numpy.testing import assert_array_equal

deterministic_settings = settings(derandomize=True, database=None, deadline=None)


def make_integers(shape, dtype=np.float32, seed=0):
    return np.random.default_rng(seed).integers(-3, 4, shape, np.int8).astype(dtype)


def transpose_if(array, condition):
    return array.swapaxes(-1, -2) if condition and array.ndim > 1 else array


@deterministic_settings
@given(
    mutually_broadcastable_shapes(signature=np.matmul.signature, min_side=0),
    st.booleans(),
    st.booleans(),
)
def test_shapes_follow_numpy(client, shapes, trans_a, trans_b):
    a, b = (make_integers(shape, seed=i) for i, shape in enumerate(shapes.input_shapes))
    d = client.matmul(
        transpose_if(a, trans_a),
        transpose_if(b, trans_b),
        trans_a=trans_a,
        trans_b=trans_b,
    )
    assert_array_equal(d, a @ b, strict=True)


@pytest.mark.parametrize("trans", [False, True])
@pytest.mark.parametrize("resident", [False, True])
@pytest.mark.parametrize(
    ("a_shape", "b_shape"),
    [
        ((30001, 80), (80, 7)),
        ((3001, 800), (800, 200)),
        ((30001, 80), (80,)),
        ((80,), (80, 40000)),
        ((3000, 3), (3, 500)),
        ((3, 9001, 90), (90, 5)),
        ((3, 9001, 90), (1, 90, 5)),
        ((3000, 10, 90), (90, 5)),
        ((3000, 10, 90), (90,)),
        ((2000, 9, 90), (2000, 90, 5)),
        ((40, 1, 9, 300), (30, 300, 200)),
        ((90,), (5000, 90, 6)),
        ((2, 1500, 900), (2, 900, 200)),
        ((2, 1, 3, 2200), (2, 2200, 2000)),
        ((0, 2000), (2000, 2000)),
        ((3000, 0), (0, 500)),
    ],
)
def test_large_call_is_chunked_for_every_shape(
    client, a_shape, b_shape, resident, trans
):
    a, b = make_integers(a_shape, np.int8, 1), make_integers(b_shape, np.int8, 2)
    product = a.astype(np.float32) @ b.astype(np.float32)
    n = b_shape[-1] if b.ndim > 1 else 1
    c, bias = make_integers(product.shape, seed=3), make_integers(n, seed=4)
    scale_a, scale_b = (
        make_integers(product.size // n, seed=5),
        make_integers(n, seed=6),
    )
    scaled = product.reshape(-1, n) * scale_a[:, None] * scale_b
    expected = (scaled + bias).reshape(c.shape) + 2 * c
    b = (
        client.put("chunked", transpose_if(b, trans))
        if resident
        else transpose_if(b, trans)
    )
    options = {"c": c, "beta": 2, "bias": bias, "scale_a": scale_a, "scale_b": scale_b}

    d = client.matmul(
        transpose_if(a, trans),
        b,
        trans_a=trans,
        trans_b=trans,
        out_dtype="f32",
        **options,
    )

    assert_array_equal(d, expected, strict=True)


@pytest.mark.parametrize("resident", [False, True])
def test_batch_may_exceed_message_limit_and_memory_budget(start_daemon, resident):
    a, b = make_integers((9, 300, 1100), seed=1), make_integers((9, 1100, 1000), seed=2)
    with (
        start_daemon("--max-message-bytes=5MiB", memory="16MiB") as daemon,
        gemmd.Client(daemon.address, connections=8) as client,
    ):
        d = client.matmul(a, client.put("stack", b) if resident else b)
    assert_array_equal(d, a @ b)


def test_live_results_do_not_share_the_cached_buffer(client):
    column = np.ones((4096, 1), np.float32)
    client.matmul(column, column.T[:, :1024])  # Its 16 MiB buffer is cached for reuse.
    results = [client.matmul(i * column, column.T[:, :1024]) for i in (2, 3)]
    assert [np.unique(d).tolist() for d in results] == [[2], [3]]


@pytest.mark.parametrize(
    ("dtype", "result"),
    [
        (ml_dtypes.bfloat16, ml_dtypes.bfloat16),
        (np.float16, np.float16),
        (np.float32, np.float32),
        (np.float64, np.float64),
        (ml_dtypes.float8_e4m3fn, ml_dtypes.bfloat16),
        (np.int8, np.int32),
    ],
)
def test_default_output_dtype(client, dtype, result):
    a, b = make_integers((3, 20), seed=1), make_integers((20, 5), seed=2)
    d = client.matmul(a.astype(dtype), b.astype(dtype))
    assert_array_equal(d, (a @ b).astype(result), strict=True)


@pytest.mark.parametrize(
    ("activation", "expected"),
    [
        (None, -1),
        ("relu", 0),
        ("gelu", -0.15865525),
        ("gelu_tanh", -0.15880801),
        ("silu", -0.26894142),
    ],
)
def test_activation_matches_reference_value(client, activation, expected):
    d = client.matmul([2.0], [1.0], alpha=-0.5, activation=activation)
    assert d == pytest.approx(expected, abs=1e-6)


def test_mixed_dtypes_require_round_a(client):
    a, b = np.float32([[1 + 2**-10]]), np.ones((1, 1), ml_dtypes.bfloat16)
    with pytest.raises(gemmd.InvalidArgumentError, match="round_a"):
        client.matmul(a, b)
    assert_array_equal(client.matmul(a, b, round_a=True), np.float32([[1]]))


LAYOUTS = {
    "fortran": np.asfortranarray,
    "strided": lambda x: np.repeat(x, 2, axis=1)[:, ::2],
    "reversed": lambda x: x[::-1].copy()[::-1],
    "big-endian": lambda x: x.astype(x.dtype.newbyteorder(">")),
    "unaligned": lambda x: np.ndarray(x.shape, x.dtype, bytearray(b"x" + x.data), 1),
}


@pytest.mark.parametrize("layout", LAYOUTS.values(), ids=LAYOUTS)
def test_result_is_independent_of_layout(client, layout):
    a, b = make_integers((4, 6), seed=1), make_integers((6, 5), seed=2)
    out = layout(np.zeros((4, 5), np.float32))
    assert client.matmul(layout(a), layout(b), out=out) is out
    assert_array_equal(out, a @ b)
    assert client.put("layout", layout(b)) == client.put("layout", b)


def test_out_may_overlap_an_input(client):
    x = make_integers((1000, 1000))
    expected = x.T @ x + x
    client.matmul(x, x, trans_a=True, c=x, beta=1, out=x)
    assert_array_equal(x, expected)


@pytest.mark.parametrize("trans", [False, True])
def test_large_column_major_inputs_are_bitwise_identical(client, trans):
    a, b = np.random.default_rng(0).standard_normal((2, 700, 700), np.float32)
    options = {"trans_a": trans, "trans_b": trans}
    d = client.matmul(np.asfortranarray(a), np.asfortranarray(b), **options)
    assert_array_equal(d, client.matmul(a, b, **options))


@pytest.mark.parametrize("order", "CF")
def test_contiguous_arrays_are_not_copied(client, order):
    a, b = (np.asarray(make_integers((m, 512)), order=order) for m in (2048, 512))
    out = np.empty(a.shape, a.dtype)
    tracemalloc.start()
    client.matmul(a, b, out=out)
    _, peak_bytes = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak_bytes < b.nbytes / 4


@pytest.mark.parametrize(("row_count", "k"), [(3, 4), (3, 1000), (9000, 4)])
def test_top_k_agrees_with_a_stable_sort(client, row_count, k):
    queries, table = (
        make_integers((row_count, 64), seed=1),
        make_integers((300, 64), seed=2),
    )
    product = queries @ table.T
    expected_indices = np.argsort(-product, kind="stable")[:, :k]
    scores, indices = client.top_k(queries, table, k=k, trans_b=True)
    assert_array_equal(indices, expected_indices)
    assert_array_equal(
        scores, np.take_along_axis(product, expected_indices, 1), strict=True
    )


def test_conversion_rounds_once_to_nearest_even(client):
    values = np.array([1 + 2**-8, 1 + 3 * 2**-8, 1 + 2**-8 + 2**-40])
    client.put("rounded", values, dtype="bf16")
    assert client.get("rounded").tolist() == [1, 1 + 2**-6, 1 + 2**-7]


def test_conversion_rejects_out_of_range_value(client):
    with pytest.raises(gemmd.InvalidArgumentError, match=r"'big'.* 500 at \[1\].*fp8"):
        client.put("big", [1.0, 500.0], dtype="fp8")
    with pytest.raises(gemmd.InvalidArgumentError, match=r"-129 at \[0\].*int8"):
        gemmd.convert([-129.0], "int8")
    assert gemmd.convert([np.inf], "f16") == np.inf


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"a": np.ones((2, 3), np.int64)}, "a is int64; convert it to one of bf16"),
        ({"a": None}, "a is object"),
        ({"a": np.ones((2, 4))}, "k = 4"),
        ({"activation": "tanh"}, "activation is 'tanh'; use one of"),
        ({"out_dtype": "float17"}, "out_dtype is float17"),
        ({"split_k": 2**40}, "split_k is 1099511627776"),
        ({"scale_a": 1e39}, r"scale_a: the value 1e\+39 is outside the range of f32"),
        ({"top_k": 0}, "top_k is 0"),
        ({"c": np.ones((2, 2))}, "without beta"),
        ({"out": np.ones((3, 2))}, r"out is f64\[3, 2\]"),
        ({"out": [[0.0] * 2] * 2}, "out must be a writable"),
        ({"out": np.broadcast_to(0.0, (2, 2))}, "out must be a writable"),
    ],
)
def test_invalid_argument_is_reported(client, overrides, message):
    with pytest.raises(gemmd.InvalidArgumentError, match=message):
        client.run(**{"a": np.ones((2, 3)), "b": np.ones((3, 2)), **overrides})


def test_only_documented_options_are_accepted(client):
    defaults = dict.fromkeys(gemmd.MatmulOptions.__annotations__)
    assert client.matmul([2.0], [3.0], **defaults) == 6
    with pytest.raises(
        TypeError, match="transb is not a matmul option; use trans_a, trans_b"
    ):
        client.matmul([2.0], [3.0], transb=True)


@pytest.mark.parametrize("name", gemmd.MatmulOptions.__annotations__)
def test_every_option_is_validated(client, name):
    class InvalidOptionValue:
        def __bool__(self):
            raise ValueError

    with pytest.raises((TypeError, ValueError, gemmd.InvalidArgumentError)):
        client.matmul([2.0], [3.0], **{name: InvalidOptionValue()})


def test_option_without_native_setter_fails(client, monkeypatch):
    monkeypatch.setitem(gemmd.MatmulOptions.__annotations__, "new", float)
    with pytest.raises(gemmd.Error, match="no setter for new"):
        client.matmul([2.0], [3.0], new=1)


def test_precision_and_split_k_reach_the_daemon(client):
    a = np.random.default_rng(0).standard_normal((8, 4096), np.float32)
    unsplit, split = (client.matmul(a, a, trans_b=True, split_k=x) for x in (1, 3))
    assert not np.array_equal(unsplit, split)
    with pytest.raises(gemmd.InvalidArgumentError, match="tf32"):
        client.matmul([1.0], [1.0], precision="tf32")


@pytest.mark.slow
def test_operand_and_result_may_exceed_2_gib(client):
    a = np.zeros((2**26 + 1000, 4))
    a[:: 2**12, 0] = np.arange(len(a[:: 2**12]))
    assert np.array_equal(client.matmul(a, np.eye(4)), a)
