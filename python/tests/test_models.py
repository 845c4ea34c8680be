"""Models of `transformers`, small and with random weights, wholly in Tenter."""

import copy

import pytest

torch = pytest.importorskip("torch")
transformers = pytest.importorskip("transformers")

from tenter import torch_backend

ENCODER = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
ENCODER |= {"intermediate_size": 24}
MODELS = {
    "ResNet": {"embedding_size": 4, "hidden_sizes": [8], "depths": [1], "layer_type": "basic"},
    "ViT": {"image_size": 24, "patch_size": 8, **ENCODER},
    "Bert": {"vocab_size": 50, **ENCODER},
    "T5": {"vocab_size": 50, "d_model": 16, "d_kv": 8, "d_ff": 24, "num_layers": 1, "num_heads": 2},
    "GPT2": {"vocab_size": 50, "n_embd": 16, "n_layer": 1, "n_head": 2, "n_positions": 32},
    "Llama": {"vocab_size": 50, "num_key_value_heads": 1, **ENCODER},
}


def model_and_inputs(name):
    torch.manual_seed(0)
    config = getattr(transformers, f"{name}Config")(**MODELS[name])
    model = getattr(transformers, f"{name}Model")(config).eval()

    def inputs(batch, length):
        if name in ("ResNet", "ViT"):
            return {"pixel_values": torch.randn(batch, 3, 24, 24)}
        ids, mask = torch.randint(50, (batch, length)), torch.ones(batch, length, dtype=torch.long)
        mask[0, -2:] = 0
        decoder = {"decoder_input_ids": ids[:, :-1].clone()} if name == "T5" else {}
        return {"input_ids": ids, "attention_mask": mask, **decoder}

    return model, inputs


@pytest.fixture(autouse=True)
def nothing_falls_back():
    torch.compiler.reset()
    torch_backend.fallbacks(clear=True)
    yield
    assert torch_backend.fallbacks() == {}


@pytest.mark.parametrize("name", MODELS)
def test_inference(name):
    model, inputs = model_and_inputs(name)
    given = inputs(2, 7)
    with torch.no_grad():
        got = torch.compile(model, backend="tenter", fullgraph=True)(**given)
        torch.testing.assert_close(got[0], model(**given)[0], rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize(
    "name",
    [
        name if name in ("ResNet", "Llama") else pytest.param(name, marks=pytest.mark.slow)
        for name in MODELS
    ],
)
def test_training(name):
    model, inputs = model_and_inputs(name)
    model.train(name == "ResNet")  # the others would draw masks for dropout
    given, twin = inputs(3, 7), copy.deepcopy(model)
    want = twin(**given)[0]
    head = torch.randn_like(want)
    got = torch.compile(model, backend="tenter", fullgraph=True)(**given)[0]
    found = [
        torch.autograd.grad(y, list(owner.parameters()), head, materialize_grads=True)
        for y, owner in ((got, model), (want, twin))
    ]
    torch.testing.assert_close(*found, rtol=1e-3, atol=1e-3)


@pytest.mark.parametrize(
    "name",
    [name if name == "Bert" else pytest.param(name, marks=pytest.mark.slow) for name in MODELS],
)
def test_dynamic_shapes(name):
    model, inputs = model_and_inputs(name)
    compiled = torch.compile(model, backend="tenter", dynamic=True)
    for given in inputs(5, 7), inputs(4, 11):
        with torch.no_grad():
            torch.testing.assert_close(
                compiled(**given)[0], model(**given)[0], rtol=1e-4, atol=1e-4
            )
