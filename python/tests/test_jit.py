"""`te.jit` on NumPy's, JAX's and PyTorch's arrays."""

import copy
import pickle

import numpy as np
import pytest
import tenter as te

rng = np.random.default_rng(2)


@te.jit
def differences(x, w, *, scale=1):
    """Two outputs, of which one has a shape that is a formula, and one holds integers."""
    rows, k = x.shape[0] - 1, te.reduce_axis(x.shape[1])
    steps = te.compute(
        (rows, x.shape[1]), lambda i, j: te.sin(x[i + 1, j] - x[i, j]) * w[j] * scale
    )
    return steps, te.compute(x.shape[:1], lambda i: te.argmax(x[i, k], k))


def test_views_constants_and_keywords():
    w = rng.random(5)
    for x in (
        rng.random((7, 5)),
        rng.random((5, 3)).T,
        rng.random((9, 10))[::-2, ::2],
        rng.random((1, 5)),
    ):
        for scale in 1, -2.5:
            steps, places = differences(x, w=w, scale=scale)
            np.testing.assert_allclose(steps, np.sin(np.diff(x, axis=0)) * w * scale, strict=True)
            np.testing.assert_array_equal(places, x.argmax(1))
    assert "func differences(x: f64[1, 5], w: f64[5]" in str(differences.lower(x, w))
    with pytest.raises(TypeError, match="by position"):
        differences(x, w, scale=w)


def test_a_stream_of_shapes_stops_compiling():
    traces = []
    add = te.jit(lambda a, b: traces.append(a) or a + b)
    for rows, columns in rng.integers(0, 30, (200, 2)):
        a, b = rng.random((rows, columns)), rng.random(columns)
        np.testing.assert_array_equal(add(a, b), a + b, strict=True)
    assert len(traces) <= 12
    with pytest.raises(te.DefinitionError):
        add(np.ones((4, 5)), np.ones(6))


def test_a_function_that_needs_numbers_gets_them():
    total = te.jit(lambda x: te.compute((), lambda: sum(x[i] for i in range(x.shape[0]))))
    with pytest.warns(UserWarning, match="each new shape"):
        assert [total(np.arange(n)) for n in (2, 3, 4, 5)] == [1, 3, 6, 10]


def test_an_input_may_be_returned_and_a_schedule_given():
    def in_lanes(outputs):
        s = te.Schedule(outputs)
        s[outputs[0]].vectorize(s[outputs[0]].axes[0])
        return s

    twice, x = te.jit(schedule=in_lanes)(lambda x: (x, x)), np.arange(4)
    assert [y.tolist() for y in twice(x)] == [[0, 1, 2, 3]] * 2
    assert str(twice.lower(x)).count("vectorize") == 1


def test_jax():
    jnp = pytest.importorskip("jax.numpy")
    y = te.jit(lambda x: x * 2)(x := jnp.arange(5.0))
    assert type(y) is type(x) and y.tolist() == [0, 2, 4, 6, 8]


def test_gradients_of_two_orders_at_many_shapes():
    torch = pytest.importorskip("torch")
    w = torch.randn(3, dtype=torch.float64, requires_grad=True)
    for rows in 2, 3, 4, 5:
        x = torch.randn(rows, 3, dtype=torch.float64, requires_grad=True)
        assert torch.autograd.gradcheck(lambda x, w: differences(x, w, scale=2)[0], (x, w))
    assert torch.autograd.gradgradcheck(lambda x: differences(x, w.detach())[0], x)
    zero = torch.zeros(1, requires_grad=True)
    assert torch.autograd.grad(te.jit(te.ops.relu)(zero), zero)[0] == 0.5


@pytest.mark.parametrize("backend", ["aot_eager", "tenter"])
def test_it_traces_once_for_dynamic_shapes(backend):
    torch = pytest.importorskip("torch")
    torch.compiler.reset()
    traced = torch.compile(
        lambda x, w: differences(x, w, scale=0.5)[0].cos(),
        backend=backend,
        fullgraph=True,
        dynamic=True,
    )
    for rows in 5, 7, 11:
        x, w = torch.randn(rows, 3, requires_grad=True), torch.randn(3)
        with torch.compiler.set_stance("default" if rows == 5 else "fail_on_recompile"):
            got, want = traced(x, w), (x.diff(dim=0).sin() * w / 2).cos()
        torch.testing.assert_close(got, want)
        torch.testing.assert_close(*(torch.autograd.grad(y.sum(), x) for y in (got, want)))


def test_tensors_without_plain_elements():
    torch = pytest.importorskip("torch")
    double = te.jit(lambda x: x * 2)
    assert double(torch.ones(3, device="meta")).is_meta
    assert double(torch.tensor([1 + 2j]).conj().imag).item() == -4
    assert double(torch.ones(3, dtype=torch.bfloat16)).dtype == torch.bfloat16
    for odd in torch.ones(3, device="meta"), torch.ones(3).to_sparse(), torch.ones(3).cfloat():
        with pytest.raises((RuntimeError, BufferError)):
            te.constant(odd)


@pytest.mark.parametrize(
    "factor", [lambda n: n, lambda n: {7: 2}.get(n, 1), lambda n: n.bit_length()]
)
def test_a_size_never_changes_the_answer(factor):
    scaled = te.jit(lambda x: te.compute(x.shape, lambda i: x[i] * factor(x.shape[0])))
    arrays = [np.full(n, 100, np.uint8) for n in (5, 6, 7, 8)]
    with pytest.warns(UserWarning, match="each new shape"):
        results = [scaled(x) for x in arrays]
    for x, y in zip(arrays, results):
        np.testing.assert_array_equal(y, x * factor(len(x)), strict=True)


def test_a_tensor_is_no_condition():
    for function in (lambda x: x + 1 if x else x), (lambda x: x * (x == 0)):
        with pytest.raises(TypeError, match=r"x\[\(\)\]"):
            te.jit(function)(np.array(0.0))


def test_floats_are_floored_as_in_numpy():
    divide = te.jit(lambda a, b: te.compute(a.shape, lambda i: a[i] // b[i] + a[i] // 0.1))
    a, b = np.array([1, -1, 7.5, 3]), np.array([0.1, np.inf, -2, 3])
    np.testing.assert_array_equal(divide(a, b), a // b + a // 0.1)


@te.jit
def scaled_sum(a, b, *, by=1.0):
    return (a + b) * by


def test_a_function_is_copied_and_pickled_by_name():
    scaled_sum(np.ones(2), np.ones(2))
    assert copy.deepcopy(scaled_sum) is pickle.loads(pickle.dumps(scaled_sum)) is scaled_sum


def test_torch_meets_other_arrays_and_derivatives():
    torch = pytest.importorskip("torch")
    x = torch.ones(3)
    assert scaled_sum(x, np.float32([1, 2, 3])[::-1]).tolist() == [4, 3, 2]
    with pytest.raises(NotImplementedError, match="forward-mode"):
        torch.func.jvp(scaled_sum, (x, x), (x, x))
    dual = torch.autograd.forward_ad
    with dual.dual_level(), pytest.raises(NotImplementedError, match="forward-mode"):
        scaled_sum(x, dual.make_dual(x, x))


def test_a_traced_constant_may_change():
    torch = pytest.importorskip("torch")
    traced = torch.compile(
        lambda x, by: scaled_sum(x, x, by=by), backend="eager", fullgraph=True, dynamic=True
    )
    for by in 0.5, 3.0, 4:
        assert traced(torch.ones(3), by).tolist() == [2 * by] * 3
