"""`xrw.attention`, in each form that it lowers to, against PyTorch."""

import itertools

import numpy as np
import pytest
from support import only_forms, op_types, session

import xrewrite
from xrewrite.targets.onnxruntime.attention import CPU_FORMS

torch = pytest.importorskip("torch")

RANDOM = np.random.default_rng(0)
TYPES = {"float16": "f16", "float32": "f32", "float64": "f64", "bool": "i1"}


def attention_model(tmp_path, arrays, attributes, results, passes, **options):
    """`arrays` may have None for the mask."""
    types = [
        "none" if a is None else f"tensor<{''.join(f'{n}x' for n in a.shape)}{TYPES[a.dtype.name]}>"
        for a in arrays
    ]
    arguments = [f'%a{i}: {t} {{onnx.name = "a{i}"}}' for i, t in enumerate(types) if t != "none"]
    outputs = ", ".join([f"tensor<*x{TYPES[arrays[0].dtype.name]}>"] * results)
    names = ", ".join(f"%y{i}" for i in range(results))
    given = ", ".join(f"{key} = {value}" for key, value in attributes.items() if value is not None)
    operands = ", ".join("%none" if t == "none" else f"%a{i}" for i, t in enumerate(types))
    (path := tmp_path / "attention.mlir").write_text(f"""
    module attributes {{onnx.opsets = {{"" = 23}}}} {{
      func.func @main_graph({", ".join(arguments)}) -> ({outputs}) {{
        %none = "onnx.NoValue"() {{value}} : () -> none
        {names} = "xrw.attention"({operands}) {{{given}}} : ({", ".join(types)}) -> ({outputs})
        onnx.Return {names} : {outputs}
      }}
    }}""")
    return xrewrite.to_proto(xrewrite.optimize(path, passes, **options))


def run(model, arrays):
    return session(model).run(None, {f"a{i}": a for i, a in enumerate(arrays) if a is not None})


def in_pytorch(query, key, value, mask, dropout_mask, causal, scale, dropout=0.0):
    """Its boolean masks and its causality are ours once they are one additive mask."""
    bias = np.zeros((query.shape[-2], key.shape[-2]), query.dtype)
    if mask is not None:
        bias = (np.where(mask, 0, -np.inf) if mask.dtype == bool else mask).astype(query.dtype)
    if causal:
        bias = np.where(np.tri(query.shape[-2], key.shape[-2]), bias, -np.inf).astype(query.dtype)
    results = torch.ops.aten._scaled_dot_product_attention_math(
        *map(torch.from_numpy, (query, key, value, bias)),
        dropout,
        False,
        None if dropout_mask is None else torch.from_numpy(dropout_mask),
        scale=scale,
        enable_gqa=query.ndim == 4 and query.shape[1] != key.shape[1],
    )
    return [result.numpy() for result in results]


def operands(groups=4, keys=5, width=8, mask=None, dtype=np.float32):
    shapes = (2, 4, 3, 8), (2, groups, keys, 8), (2, groups, keys, width)
    keep = RANDOM.random((2, 1, 3, keys)) > 0.4
    keep[0, 0, 1] = False
    masks = {
        None: None,
        "boolean": keep,
        "additive": np.where(keep, RANDOM.normal(size=keep.shape), -np.inf).astype(dtype),
        "padding": np.where(keep[:, :, 1:2], 0, np.finfo(dtype).min).astype(dtype),
        "by head": RANDOM.normal(size=(4, 3, keys)).astype(dtype),
    }
    return [*(RANDOM.normal(size=shape).astype(dtype) for shape in shapes), masks[mask]]


MASKS = [None, "boolean", "additive", "padding", "by head"]


@pytest.mark.filterwarnings("ignore:Dropout mask")
@pytest.mark.parametrize("mask", MASKS)
@pytest.mark.parametrize("dropout", [0.0, 0.25])
def test_decomposition(tmp_path, mask, dropout):
    for groups, causal, scale in itertools.product((4, 2, 1), (0, 1), (None, 0.0, -0.5, 3.0)):
        arrays = [*operands(groups, width=6, mask=mask), RANDOM.random((4, 3, 5)) > 0.3]
        attributes = {"is_causal": causal, "scale": scale, "dropout_p": dropout}
        attributes["enable_gqa"] = int(groups != 4)
        model = attention_model(tmp_path, arrays, attributes, 2, "attention-decompose")
        expected = in_pytorch(*arrays, causal, scale, dropout)
        for found, wanted in zip(run(model, arrays), expected, strict=True):
            np.testing.assert_allclose(found, wanted, atol=1e-5, strict=True)


@pytest.mark.parametrize(("dtype", "size"), [(np.float16, 200), (np.float64, 1)])
def test_other_types(tmp_path, dtype, size):
    """The scores are past the range of float16."""
    arrays = operands(mask="boolean", dtype=dtype)
    arrays[:2] = (array * dtype(size) for array in arrays[:2])
    model = attention_model(tmp_path, arrays, {}, 2, "attention-decompose")
    for found, wanted in zip(run(model, arrays), in_pytorch(*arrays, None, 0, None)):
        np.testing.assert_allclose(found, wanted, atol=4 * np.finfo(dtype).eps, strict=True)


def test_leading_axes_broadcast(tmp_path):
    shapes = (2, 1, 2, 3, 8), (5, 8), (3, 1, 5, 4)
    arrays = [RANDOM.normal(size=shape).astype(np.float32) for shape in shapes]
    model = attention_model(tmp_path, arrays, {}, 1, "attention-decompose")
    expected = in_pytorch(*arrays, None, None, 0, None)[0]
    np.testing.assert_allclose(run(model, arrays)[0], expected, atol=1e-5, strict=True)


@pytest.mark.parametrize("dropout", [0.5, 1.0])
def test_random_dropout(tmp_path, dropout):
    arrays = operands(keys=200)
    model = attention_model(tmp_path, arrays, {"dropout_p": dropout}, 2, "attention-decompose")
    (output, weights), whole = run(model, arrays), in_pytorch(*arrays, None, 0, None)[1]
    assert abs((weights == 0).mean() - dropout) < 0.05
    np.testing.assert_allclose(weights[weights != 0], 2 * whole[weights != 0], atol=1e-6)
    np.testing.assert_allclose(output, weights @ arrays[2], atol=1e-5)


@pytest.mark.parametrize("rows", ["zero", "nan", "mean", "guarded"])
@pytest.mark.parametrize("form", CPU_FORMS, ids=lambda form: form.name)
def test_each_form(tmp_path, form, rows):
    """Where a form doesn't apply, plain ops take its place."""
    used = set()
    masks = ["boolean"] if rows == "mean" else MASKS
    for mask, groups, causal, keys in itertools.product(masks, (4, 2), (0, 1), (3, 5)):
        arrays = operands(groups, keys, mask=mask)
        attributes = {"is_causal": causal, "enable_gqa": int(groups != 4)}
        attributes["masked_rows"] = f'"{rows}"'
        with only_forms([form]):
            model = attention_model(
                tmp_path, arrays, attributes, 1, "lower-xrw", runtime="onnxruntime==1.32"
            )
        used.update(op_types(model))
        expected, weights = in_pytorch(*arrays, None, causal, None)
        means = arrays[2].mean(2, keepdims=True).repeat(4 // groups, 1)
        hidden = {"nan": np.nan, "mean": means}.get(rows, 0)
        expected = np.where(weights.any(-1, keepdims=True), expected, hidden)
        np.testing.assert_allclose(run(model, arrays)[0], expected, atol=1e-5)
    kernel = form.name.split()[0]
    applies = kernel != "plain" and (kernel[0], rows) not in (("G", "mean"), ("G", "guarded"))
    assert (kernel in used) == applies
