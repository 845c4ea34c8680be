"""Definitions, schedules and calls, as Python spells them."""

import copy
import inspect
import math
import re
from pathlib import Path

import numpy as np
import pytest
import tenter as te

rng = np.random.default_rng(1)


def random(*shape):
    return rng.standard_normal(shape, dtype=np.float32)


def value_of(tensor):
    return np.asarray(te.results_of(te.auto_build([], tensor), [])[0])


def test_the_whole_api_is_bound_and_documented():
    owners = [te, te.ops, te.cuda, te.ir]
    owners += [x for owner in owners for x in vars(owner).values() if inspect.isclass(x)]
    members = {name: x for owner in owners for name, x in vars(owner).items() if name[0] != "_"}
    for name, member in members.items():
        if "nanobind" in type(member).__module__ and not inspect.isclass(member):
            assert "\n\n" in member.__doc__, f"{name} has no docstring"

    # What Python says with its own syntax, or does not need.
    spelled_otherwise = """to_string call from view values dtype_of get to_dlpack to_dlpack_versioned
        from_dlpack_versioned run bits operator apply chain require_count to_hold checked_data
        choose_factors from_literal argument spread takes as_array format
        of_template automatic ask tell lose is_done result measure_candidate auto_schedule_from"""
    for header in (Path(__file__).resolve().parents[2] / "include/tenter").glob("*.h"):
        if header.name in ("half.h", "handle.h"):
            continue
        text = re.sub(r".*Internal.*\n.*", "", header.read_text())
        for name in re.findall(r"^ {0,2}\w[\w:<>,&*. ]* ([a-z_0-9]+)\(", text, re.MULTILINE):
            assert name in members or name in spelled_otherwise.split(), f"{header.name}: {name}"


def test_operators_mean_what_they_do_in_numpy():
    a, b = rng.integers(-9, 9, 37, dtype=np.int32), rng.integers(1, 5, 37, dtype=np.int32)
    ta, tb = te.constant(a), te.constant(b)
    for formula in [
        lambda x, y: x // y + x % y - (3 - x) * -y,
        lambda x, y: x**3 ^ ~y << 2,
        lambda x, y: (x > 0) & ~(y == 2) | (np.int32(-4) >= x),
        lambda x, y: abs(x) >> y,
    ]:
        got = value_of(te.compute((37,), lambda i, formula=formula: formula(ta[i], tb[i])))
        np.testing.assert_array_equal(got, formula(a, b), strict=True)
    x, w = random(5, 7), random(7, 3)
    tx, tw = te.constant(x), te.constant(w)
    np.testing.assert_allclose(value_of((2 - tx / 4) @ -tw), (2 - x / 4) @ -w, atol=1e-5)


def test_types_have_many_names():
    assert {te.DType(name) for name in (te.f32, "f32", "float32", np.float32, np.dtype("f4"))} == {
        te.f32
    }
    assert copy.deepcopy(te.bf16) == te.bf16 and te.Expr(3).as_int() == 3


def test_reducers_scatters_and_scans():
    x = rng.integers(0, 7, 41)
    tx, k = te.constant(x), te.reduce_axis(41)
    xor = te.Reducer(0, lambda a, b: a[0] ^ b[0])
    assert value_of(te.compute((), lambda: xor(tx[k], k)[0])) == np.bitwise_xor.reduce(x)
    assert value_of(te.scatter((7,), k, tx[k], 1)).tolist() == np.bincount(x).tolist()
    zero = te.compute((), lambda: 0)
    (sums,) = te.scan(41, zero, lambda t, last: te.compute((), lambda: last[0][()] + tx[t]))
    assert value_of(sums).tolist() == x.cumsum().tolist()


def test_operators_take_keywords():
    torch = pytest.importorskip("torch")
    f, (x, w, b) = (
        torch.nn.functional,
        map(torch.from_numpy, (random(2, 4, 7, 5), random(6, 2, 3, 3), random(6))),
    )
    tx, tw, tb = map(te.constant, (x, w, b))
    for got, want in [
        (
            te.ops.conv2d(tx, tw, stride=(2, 1), padding=(0, 1), groups=2, bias=tb),
            f.conv2d(x, w, b, (2, 1), (0, 1), 1, 2),
        ),
        (te.ops.max_pool2d(tx, 2, stride=2, ceil_mode=True), f.max_pool2d(x, 2, ceil_mode=True)),
        (te.ops.resize(tx, 9, 11), f.interpolate(x, (9, 11), mode="bilinear")),
        (
            te.ops.attention(tx, tx, tx, causal=True),
            f.scaled_dot_product_attention(x, x, x, is_causal=True),
        ),
        (te.ops.cumsum(tx, 2, reverse=True), x.flip(2).cumsum(2).flip(2)),
        (te.ops.reduce(tx, te.ops.Reduction.Mean, [0, -1], True), x.mean((0, -1), True)),
    ]:
        torch.testing.assert_close(torch.from_dlpack(te.evaluate(got)[0]), want)
    steps = te.ops.dequantize(te.ops.quantize(tx, block=5))
    torch.testing.assert_close(torch.from_dlpack(te.evaluate(steps)[0]), x, atol=0.02, rtol=0)


def test_a_gradient_of_your_own_is_checked():
    x = te.placeholder((5,), te.f64, "x")
    for slope, is_right in (2, True), (3, False):
        y = te.with_gradient(x * x, x, lambda head, slope=slope: head * x * slope)
        assert te.check_gradient(y, x, {x: rng.random(5) + 1}).passed == is_right


def test_a_tiled_product_on_the_cpu_and_the_emulator():
    a, b = te.placeholder((13, 7), name="a"), te.placeholder((7, 29), name="b")
    c, x, y = a @ b, random(13, 7), random(7, 29)
    s = te.Schedule(c)
    plain = copy.copy(s)
    io, jo, ii, ji = s[c].tile(*s[c].axes, 4, 8)
    s[c].reorder(io, jo, *s[c].reduce_axes, ii, ji).unroll(ii).vectorize(ji)
    s[c].parallel(s[c].fuse([io, jo]))
    plain[c].bind(plain[c].axes[0], te.Gpu.BlockX).bind(plain[c].axes[1], te.Gpu.ThreadX)
    for schedule, target in (s, te.Target.host()), (plain, te.Target.cuda_emulator()):
        z = np.full((13, 29), np.nan, np.float32)
        te.build(schedule, [a, b, c], target)(x, y, z)
        np.testing.assert_allclose(z, x @ y, atol=1e-5)
    assert "<iframe" in te.report(s, [a, b, c], name="product")._repr_html_()


def test_a_loop_program_by_hand_takes_a_number():
    i, step, out = te.Var("i"), te.ir.Buffer("step", (), te.i64), te.ir.Buffer("out", (3,), te.i64)
    body = te.ir.loop(i, 3, te.ir.store(out, i, i * step[()]))
    got = np.full(3, -1)
    te.compile(te.Function("ramp", [step, out], body))(5, got)
    assert got.tolist() == [0, 5, 10]


def test_arrays_are_shared_and_checked(tmp_path):
    x = random(4, 6)[::2, ::-3]
    array = te.from_dlpack(x)
    assert (array.shape, array.strides, array.data) == ((2, 2), (12, -3), x.ctypes.data)
    assert np.shares_memory(np.from_dlpack(array), x)
    te.save_npy(tmp_path / "x.npy", x)
    np.testing.assert_array_equal(te.load_npy(tmp_path / "x.npy"), x)

    state = te.placeholder((3,), name="state")
    kernel, values = te.auto_build(state, te.in_place(state, state + 1)), np.zeros(3, np.float32)
    kernel(values)
    values.flags.writeable = False
    with pytest.raises(te.ArgumentError, match="read-only"):
        kernel(values)
    assert values.tolist() == [1, 1, 1]


class Mine(Exception):
    pass


def fail(*_):
    raise Mine


def test_an_exception_in_a_function_comes_back_as_itself():
    x, k = te.placeholder((3,)), te.reduce_axis(3)
    for attempt in [
        lambda: te.compute((3,), fail),
        lambda: te.scan(3, x, fail),
        lambda: te.ops.broadcast(x, x, fail),
        lambda: te.Reducer(0, fail)(x[k], k),
        lambda: te.gradient(te.with_gradient(x + 1, x, fail), x, x),
        lambda: te.tune(fail, [x, x + 1]),
    ]:
        with pytest.raises(Mine):
            attempt()


def test_mistakes_name_the_way_out():
    x, n = te.placeholder((3,)), te.size("n")
    for attempt, kind, words in [
        (lambda: n / 2, TypeError, "//"),
        (lambda: 0 < n < 3, TypeError, "te.select"),
        (lambda: x[0:2], TypeError, "no slices"),
        (lambda: list(x), TypeError, "no elements"),
        (lambda: te.compute((3, 3), lambda i: 0), te.DefinitionError, "rank 2"),
        (lambda: te.compute((3,), lambda i: None), TypeError, "must return an expression"),
        (lambda: te.from_dlpack([1, 2]), TypeError, "DLPack"),
    ]:
        with pytest.raises(kind, match=words):
            attempt()


@pytest.mark.filterwarnings("ignore")
def test_no_arguments_crash_the_interpreter(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    x, k = te.placeholder((3, 3)), te.reduce_axis(3)
    y = x @ x
    s = te.Schedule(y)
    function, axis = te.lower(s, [x, y]), s[y].axes[0]
    values = [
        None,
        0,
        -1,
        2,
        2**63 - 1,
        2**70,
        math.nan,
        "",
        "\0",
        (),
        [None],
        [x, y],
        [axis],
        {},
        {x: None},
    ]
    values += [
        x,
        y,
        k,
        axis,
        x[0, 0],
        te.f32,
        te.boolean,
        s,
        s[y],
        function,
        fail,
        lambda *_: None,
        random(3, 3),
    ]
    values += [te.Expr.__new__(te.Expr), te.Scope.Local, te.Gpu.ThreadX]
    owners = [te, te.ops, te.ir, s, s[y], x, axis, te.Trial(), te.compile(function), te.Target]
    takes_long_or_stays = ("tune", "auto_tune", "time_kernel", "profile", "__init__", "__class__")
    refused = 0
    for owner in owners:
        for name in dir(owner):
            if name in takes_long_or_stays or name.startswith("set_") and owner is te:
                continue
            if "nanobind" not in type(call := getattr(owner, name)).__module__:
                continue
            for count in rng.integers(0, 5, 40):
                try:
                    call(*(values[at] for at in rng.integers(0, len(values), count)))
                except te.InternalError:
                    raise
                except (TypeError, ValueError, BufferError, MemoryError, te.Error, Mine):
                    refused += 1
    assert refused > 1000
