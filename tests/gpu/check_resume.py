"""A training resumes from its checkpoint. GPU kernels are not deterministic, so only the state can be compared."""

import time

import pytest
import torch

from tests.trainables.test_loop import state_of
from trainables.loop import Checkpoint, train


@pytest.mark.parametrize("kind", ["csgan", "diffusion", "regressor"])
def test_a_training_resumes_with_the_state_that_it_had(kind, new_trainer, measured, tmp_path):
    checkpoint, first = Checkpoint(tmp_path / "checkpoint", seconds=float("inf")), new_trainer(kind)
    steps, half = first.steps, first.steps // 2
    for step in range(half):
        first.step(step)
    started = time.perf_counter()
    checkpoint.write(first, half, [])
    measured("checkpoint_seconds", time.perf_counter() - started)
    measured("checkpoint_gib", checkpoint.file.stat().st_size / 2**30)
    expected = {name: tensor.cpu() for name, tensor in state_of(first).items()}
    del first

    resumed = new_trainer(kind)
    checkpoint.restore(resumed)
    restored = state_of(resumed)
    assert restored.keys() == expected.keys()
    assert [name for name, tensor in restored.items() if not torch.equal(tensor.cpu(), expected[name])] == []
    del restored
    assert [point["step"] for point in train(resumed, checkpoint)] == list(range(half + 1, steps + 1))
    checkpoint.file.unlink()  # 13.5 GB for Stable Diffusion, and pytest keeps its folders
