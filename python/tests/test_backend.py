"""What PyTorch's operator tests do not show: graphs, aliases, weights and dynamic shapes."""

import copy

import pytest
import tenter as te

torch = pytest.importorskip("torch")

from tenter._scheduling import Scheduling
from tenter.torch_backend import fallbacks
from tenter.torch_backend.weights import FIRST_WAIT

nn, F = torch.nn, torch.nn.functional


@pytest.fixture(autouse=True)
def afresh():
    torch.compiler.reset()
    torch.manual_seed(0)
    fallbacks(clear=True)


@pytest.fixture
def builds(monkeypatch):
    """The number of placeholders of each kernel that is built."""
    counts, schedule = [], Scheduling.schedule

    def counted(self, inputs, *rest):
        counts.append(len(inputs))
        return schedule(self, inputs, *rest)

    monkeypatch.setattr(Scheduling, "schedule", counted)
    return counts


def compiled(function, **options):
    return torch.compile(function, backend="tenter", fullgraph=True, **options)


def test_strides_aliases_and_changed_inputs():
    def f(image, wide, counter):
        counter[1:].add_(1)
        y = image.relu()
        return (
            y,
            y[:, 1],
            wide.t() + counter[0],
            (wide * 2)[1:, ::2],
            wide[0],
            image.flatten(1).sum(1),
        )

    def inputs():
        torch.manual_seed(1)
        image = torch.randn(2, 3, 5, 7).to(memory_format=torch.channels_last)
        return image, torch.randn(5, 14)[:, 1::2], torch.arange(3)

    ours, theirs = inputs(), inputs()
    got, want = compiled(f)(*ours), f(*theirs)
    torch.testing.assert_close((got, ours), (want, theirs), check_stride=True)
    assert got[1].data_ptr() == got[0][:, 1].data_ptr() and got[4].data_ptr() == ours[1].data_ptr()
    assert fallbacks() == {}


def test_types_are_promoted():
    def f(byte, half, flag, wide):
        return (
            byte + 200,
            byte / 2,
            byte * half,
            flag + flag,
            flag * 1.5,
            half * wide,
            byte < -half,
            byte.sum(),
        )

    given = (
        torch.arange(90, 97).byte(),
        torch.randn(7).half(),
        torch.rand(7) < 0.5,
        torch.tensor(1e-3).double(),
    )
    torch.testing.assert_close(compiled(f)(*given), f(*given))


def test_a_fallback_lies_between_two_kernels(builds):
    def f(x):
        return (x * 2).t().sort().values.exp() + x.t().cos()

    x = torch.randn(5, 7)
    torch.testing.assert_close(compiled(f)(x), f(x))
    assert [*fallbacks()] == ["aten.sort.default"] and len(builds) == 2


def test_dropout_draws_what_eager_mode_does(builds):
    def f(x):
        return F.dropout(F.dropout(x.sin(), 0.3).exp().t(), 0.6)

    x, results = torch.randn(9, 11, requires_grad=True), []
    for function in compiled(f), f:
        torch.manual_seed(3)
        y = function(x)
        results.append((y, torch.autograd.grad(y.sum(), x)))
    torch.testing.assert_close(*results)
    assert len(builds) == 2


def test_one_kernel_serves_every_size(builds):
    def f(x, n):
        rows = torch.cat([x[1:], x[:-2] * x.shape[0]]).view(-1, 3)
        return rows.softmax(0) + n, torch.arange(n)[-2:], x.shape[0] // 2, x / x.shape[0] ** 0.5

    dynamic = compiled(f, dynamic=True)
    for rows, n in (7, 4), (11, 9), (29, 5):
        x = torch.randn(rows, 6)
        torch.testing.assert_close(dynamic(x, n), f(x, n))
    assert fallbacks() == {} and len(builds) == 1


def test_a_shape_from_data_falls_back():
    def f(x):
        return x[x.sin() > 0].exp().sum() + x

    x = torch.randn(13)
    with torch._dynamo.config.patch(capture_dynamic_output_shape_ops=True):
        torch.testing.assert_close(compiled(f)(x), f(x))


def test_a_bad_index_is_refused():
    with pytest.raises(te.ArgumentError, match="out of range"):
        compiled(F.embedding)(torch.tensor([1, 7]), torch.randn(7, 3))


def fused_step(layer):
    layer.weight.grad = torch.ones_like(layer.weight)
    torch.optim.Adam([layer.weight], 0.1, fused=True).step()


CHANGES = {
    "one element": lambda layer: layer.weight[7, 50].add_(1),
    "load_state_dict": lambda layer: layer.load_state_dict(nn.Linear(96, 96).state_dict()),
    "a fused step": fused_step,
    "through data": lambda layer: layer.weight.data.mul_(2),
    "through NumPy": lambda layer: layer.bias.detach().numpy().put(5, 9),
    "other data": lambda layer: setattr(layer.weight, "data", torch.randn(96, 96)),
    "another parameter": lambda layer: setattr(layer, "weight", nn.Parameter(torch.randn(96, 96))),
}


@pytest.mark.parametrize("change", CHANGES)
@torch.no_grad()
def test_a_changed_weight_is_noticed(change, builds):
    layer, x = nn.Linear(96, 96), torch.randn(3, 96)
    ours = compiled(layer)
    ours(x)
    CHANGES[change](layer)
    for _ in range(FIRST_WAIT + 1):
        torch.testing.assert_close(ours(x), layer(x), rtol=1e-4, atol=1e-4)
    assert builds == [1, 3, 1], "held, then arguments, then held again"


@torch.no_grad()
def test_two_models_share_a_graph_and_update_their_buffers(builds):
    models = [nn.Sequential(nn.Linear(5, 7), nn.BatchNorm1d(7)) for _ in range(2)]
    twins, run = copy.deepcopy(models), compiled(lambda model, x: model(x))
    for model, twin in 3 * [*zip(models, twins)]:
        x = torch.randn(4, 5)
        torch.testing.assert_close(run(model, x), twin(x))
        torch.testing.assert_close(model.state_dict(), twin.state_dict())
    assert len(builds) == 2


def test_weights_can_stay_arguments(builds):
    with torch.inference_mode():
        compiled(nn.Linear(3, 3), options={"constants": False})(torch.ones(3))
    assert builds == [3]


@pytest.mark.parametrize("is_training", [False, True])
def test_weights_may_start_at_any_byte(is_training):
    model = nn.Sequential(nn.Embedding(9, 5), nn.Linear(5, 3))
    twin, ids = copy.deepcopy(model), torch.tensor([8, 0, 3])
    for weight in model.parameters():
        as_in_a_file = bytearray(b"?" + weight.detach().numpy().tobytes())
        weight.data = torch.frombuffer(as_in_a_file, dtype=weight.dtype, offset=1).view_as(weight)
    with torch.set_grad_enabled(is_training):
        torch.testing.assert_close(compiled(model)(ids), twin(ids))


def test_a_fused_step_of_two_rows_is_noticed():
    layer, x = nn.Linear(256, 200, bias=False), torch.randn(3, 256)
    ours, optimiser = compiled(layer), torch.optim.SGD(layer.parameters(), 1.0, fused=True)
    layer.weight.grad = torch.zeros(200, 256).index_fill(0, torch.tensor([1, 2]), 1)
    with torch.no_grad():
        ours(x)
        optimiser.step()
        torch.testing.assert_close(ours(x), layer(x), rtol=1e-4, atol=1e-4)


def test_a_pool_of_channels_last_takes_any_batch():
    pool = compiled(lambda x: F.adaptive_avg_pool2d(x, 1) * 2, dynamic=True)
    x = torch.randn(3, 5, 7, 4).to(memory_format=torch.channels_last)
    torch.testing.assert_close(pool(x), x.mean((2, 3), keepdim=True) * 2)
    assert fallbacks() == {}
