"""Two real processes against one, at the same global batch."""

import pytest
import torch
import torch.distributed as dist

from tests.trainables import tiny
from trainables.loop import train

pytestmark = pytest.mark.slow

OPTIMISERS = {"csgan": {"adam_d", "adam_g", "adam_f"}, "diffusion": {"optimiser"}}
KINDS = tuple(OPTIMISERS)


def gradients_and_weights(kind):
    trainer, gradients = tiny.TRAINERS[kind](), {}
    for name, optimiser in trainer.state.items():
        if hasattr(optimiser, "adam"):

            def keep(*_, name=name, weights=optimiser.weights):
                gradients.setdefault(name, torch.cat([weight.grad.flatten() for weight in weights]))

            optimiser.adam.register_step_pre_hook(keep)
    if kind == "csgan":
        trainer.ada.probability.fill_(0.5)
        # Adam's first step is the gradient's sign, which would magnify rounding before G's gradient is taken.
        trainer.optimisers["adam_d"].rate = 1e-9
    train(trainer)
    return gradients, {name: part.state_dict() for name, part in trainer.state.items()}


def worker(rank, folder):
    torch.set_num_threads(1)
    dist.init_process_group("gloo", f"file://{folder}/group", rank=rank, world_size=2)
    torch.save({kind: gradients_and_weights(kind) for kind in KINDS}, folder / f"{rank}.pt")
    dist.destroy_process_group()


@pytest.fixture(scope="module")
def ranks(tmp_path_factory):
    folder = tmp_path_factory.mktemp("ranks")
    torch.multiprocessing.spawn(worker, (folder,), nprocs=2)
    return [torch.load(folder / f"{rank}.pt") for rank in range(2)]


@pytest.mark.parametrize("kind", KINDS)
def test_two_workers_get_the_gradients_of_one_and_end_alike(kind, ranks):
    alone, _ = gradients_and_weights(kind)
    for gradients, _ in (ranks[0][kind], ranks[1][kind]):
        assert set(gradients) == set(alone) == OPTIMISERS[kind]
        for name, gradient in gradients.items():
            assert (gradient - alone[name]).norm() < 1e-3 * alone[name].norm()
    torch.testing.assert_close(ranks[0][kind][1], ranks[1][kind][1], rtol=0, atol=0)
