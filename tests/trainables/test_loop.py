import sys

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from search_spaces.models import Sampling
from tests.trainables import tiny
from trainables.datasets import Graded, Stack, stream
from trainables.devices import Device, to_pixels
from trainables.ema import Ema
from trainables.generation import SequenceMaker, training_sources
from trainables.loop import Checkpoint, train
from trainables.optimiser import Optimiser
from trainables.saving import read_weights


def state_of(trainer):
    return {(owner, name): t for owner, part in trainer.state.items() for name, t in part.state_dict().items()}


def interrupt(trainer, checkpoint):
    def stop(share, _curve):
        if share > 0.6:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        train(trainer, checkpoint, stop)


@pytest.mark.parametrize("kind", tiny.TRAINERS)
def test_resumed_training_equals_uninterrupted_bit_for_bit(kind, tmp_path):
    whole, checkpoint = tiny.TRAINERS[kind](), Checkpoint(tmp_path / "checkpoint", seconds=0)
    curve = train(whole)
    interrupt(tiny.TRAINERS[kind](), checkpoint)
    resumed, shares = tiny.TRAINERS[kind](), []
    assert train(resumed, checkpoint, lambda share, _: shares.append(share)) == curve
    assert len(shares) == 3
    torch.testing.assert_close(state_of(resumed), state_of(whole), rtol=0, atol=0)


def test_a_narrow_regressor_trains_alike_every_time_on_two_threads():
    threads = torch.get_num_threads()
    torch.set_num_threads(2)
    try:
        assert len({str(train(tiny.regressor())) for _ in range(8)}) == 1
    finally:
        torch.set_num_threads(threads)


@pytest.mark.parametrize("kind", tiny.TRAINERS)
def test_divergence_is_an_error(kind):
    with pytest.raises(FloatingPointError, match="lower the learning rate"):
        train(tiny.TRAINERS[kind](learning_rate=1e30))


@pytest.mark.parametrize(
    ("gpu", "precision"),
    [(False, "fp32"), (False, "bf16"), (True, "fp32"), (True, "bf16"), (True, "fp16")],
    ids=lambda value: {True: "on_cuda", False: "on_cpu"}.get(value),  # `make gpu-check` selects by these
)
@pytest.mark.parametrize("kind", [*tiny.TRAINERS, "stable diffusion", "clip"])
def test_every_model_trains_resumes_and_runs_on_grey_images_with_two_grades(
    kind, gpu, precision, tmp_path, tiny_weights
):
    if gpu and not torch.cuda.is_available():
        pytest.skip("no GPU")
    device, data = Device.choose(precision, gpu), tiny.brightening(channels=1, grades=2)

    def make():
        if kind in tiny.TRAINERS:
            return tiny.TRAINERS[kind](device, data)
        saving = {"micro_batch": 3, "gradient_checkpointing": True, "ema_on_cpu": True, "ema_every": 4}
        return tiny.diffusion(device, data, tiny_weights / "sd", embedder="clip" if kind == "clip" else "boe", **saving)

    checkpoint = Checkpoint(tmp_path / "checkpoint", seconds=0)
    interrupt(make(), checkpoint)
    trainer = make()
    train(trainer, checkpoint)
    trainer.save(tmp_path)
    assert all(weight.isfinite().all() for weight in read_weights(tmp_path).values())
    if kind != "regressor":
        maker = SequenceMaker(tmp_path, Sampling(steps=2), device)
        sources = training_sources(data, 0) if kind == "csgan" else None
        images = maker.fill(np.zeros((2, 3, 16, 16, 1), np.uint8), np.array([0, 0.5, 1]), 0, sources)
        assert (images[0] != images[1]).any()
        if kind != "csgan":
            assert maker.sampler.edit(images[0, 0], 0, np.array([0, 1])).shape == (2, 16, 16, 1)


def test_only_auto_gives_up_bf16_for_a_narrow_network_and_only_on_a_cpu():
    auto, asked = Device(torch.device("cpu"), "bf16", is_auto=True), Device.choose("bf16", gpu=False)
    for kind in tiny.TRAINERS:
        assert [tiny.TRAINERS[kind](own).device.precision for own in (auto, asked)] == ["fp32", "bf16"]
    assert auto.for_width(64).precision == Device(torch.device("cuda"), "bf16", True).for_width(8).precision == "bf16"


def test_peak_memory_is_known_on_a_platform_without_the_resource_module(monkeypatch):
    usual = tiny.CPU.peak_bytes()
    monkeypatch.setitem(sys.modules, "resource", None)
    assert 2**26 < tiny.CPU.peak_bytes() < 2 * usual


def test_the_loss_scale_is_part_of_a_checkpoint():
    first, second = (Optimiser([torch.nn.Parameter(torch.ones(1))], Device.choose("fp16", False), 1, 0) for _ in "ab")
    first.backward(first.weights[0].sum() * torch.inf)
    first.step()
    second.load_state_dict(first.state_dict())
    assert (second.scaler.get_scale(), first.weights[0].item()) == (2**15, 1)


@pytest.mark.parametrize("every", [1, 4])
def test_the_average_follows_its_closed_form(every):
    model = torch.nn.Linear(1, 1, bias=False)
    torch.nn.init.zeros_(model.weight)
    ema = Ema(model, 0.9, every)
    torch.nn.init.ones_(model.weight)
    for step in range(1000, 1008):
        ema.update(step)
    assert ema.weights()["weight"].item() == pytest.approx(1 - 0.9**8)


def test_the_average_warms_up():
    model = torch.nn.Linear(1, 1, bias=False)
    torch.nn.init.zeros_(model.weight)
    ema = Ema(model, 0.999)
    torch.nn.init.ones_(model.weight)
    ema.update(0)
    assert ema.weights()["weight"].item() == pytest.approx(0.9)


def test_draws_are_even_over_unequal_grades():
    grades = np.repeat([2, 0, 1], [900, 90, 10])
    rows = Graded(Stack([np.zeros(1000)]), grades).draw_balanced(30_000, stream(0, "test"))
    assert np.bincount(grades[rows]) / 30_000 == pytest.approx([1 / 3] * 3, abs=0.01)
    assert len(set(rows[grades[rows] == 0])) == 90


@given(st.lists(st.integers(0, 5), min_size=1, max_size=4).filter(any), st.randoms())
def test_a_stack_reads_as_the_concatenation(lengths, random):
    whole = np.arange(sum(lengths) * 2).reshape(-1, 2)
    rows = np.array([random.randrange(len(whole)) for _ in range(9)])
    assert (Stack(np.split(whole, np.cumsum(lengths)[:-1]))[rows] == whole[rows]).all()


def test_pixels_survive_the_trip_to_a_tensor_and_nan_is_not_black():
    pixels = np.arange(256, dtype=np.uint8).reshape(1, 16, 16, 1)
    assert (to_pixels(tiny.CPU.images(pixels)) == pixels).all()
    with pytest.raises(FloatingPointError):
        to_pixels(torch.full((1, 1, 2, 2), torch.nan))
