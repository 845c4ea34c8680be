"""A seeded slice of PyTorch's operator tests. `python op_db.py` runs them all."""

import random

import pytest

torch = pytest.importorskip("torch")
op_db = pytest.importorskip("op_db")

pytestmark = pytest.mark.filterwarnings("ignore")


@pytest.mark.parametrize(
    ("dtype", "count"),
    [("float32", 120), ("bfloat16", 40), ("int64", 40), ("uint8", 30), ("bool", 30)],
)
def test_samples(dtype, count):
    outcomes = []
    for op in random.Random(dtype).sample(op_db.operators(getattr(torch, dtype)), count):
        for sample in op_db.samples_of(op, getattr(torch, dtype), most=1):
            outcome, detail = op_db.check(op, sample)
            assert outcome != op_db.WRONG, f"{op.full_name}: {sample.summary()}: {detail}"
            outcomes.append(outcome)
    assert outcomes.count(op_db.WHOLE) > count / 2
