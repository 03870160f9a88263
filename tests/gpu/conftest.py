"""The checks of `make gpu-check`. Their files are not named test_*, so they run only when asked for.

They use the papers' sizes on a GPU. With GPU_CHECK_DEVICE=cpu they are rehearsed on the CPU, at the smallest.
"""

import os

import numpy as np
import pytest
import torch

from search_spaces.study_file import load_settings
from trainables.datasets import Graded, Stack
from trainables.devices import Device

STEPS = 12
GRADES = 4


@pytest.fixture(scope="session")
def on_gpu():
    wanted = os.environ.get("GPU_CHECK_DEVICE") != "cpu"
    if wanted and not torch.cuda.is_available():
        pytest.fail(f"PyTorch {torch.__version__} finds no GPU")
    return wanted


@pytest.fixture(scope="session")
def device(on_gpu):
    return Device.choose("bf16", on_gpu)


@pytest.fixture(scope="session")
def settings(on_gpu):
    short = {f"{kind}.steps": STEPS for kind in ("csgan", "diffusion", "regressor")}
    # The regressor starts from random weights, so that nothing is downloaded.
    unswept = {"data.path": "phantom", "search.space": {}, "regressor.weights": None, "regressor.evaluations": 2}
    return load_settings("joint" if on_gpu else "smoke", short | unswept)


@pytest.fixture(scope="session")
def real(settings):
    """Noisy images that get brighter with their grade."""
    size, grades = settings.data.image_size, np.arange(32) % GRADES
    noise = np.random.default_rng(0).integers(60, size=(len(grades), size, size, 3))
    return Graded(Stack([(noise + 60 * grades[:, None, None, None]).astype(np.uint8)]), grades)


@pytest.fixture(scope="session")
def stable_diffusion(on_gpu, tmp_path_factory):
    """A checkpoint with random weights: at Stable Diffusion 1.4's shape, or tiny for a rehearsal."""
    from benchmarks.full_shape import save_random_checkpoint
    from tests.checkpoints import save_stable_diffusion

    folder = tmp_path_factory.mktemp("stable-diffusion")
    (save_random_checkpoint if on_gpu else save_stable_diffusion)(folder)
    return folder


@pytest.fixture
def new_trainer(request, settings, real, device):
    """Makes a kind's trainer, at its first step."""
    from trainables.csgan.training import CsganTrainer
    from trainables.diffusion.spaces import LatentSpace
    from trainables.diffusion.training import DiffusionTrainer
    from trainables.regressor.training import RegressorTrainer

    def new_trainer(kind):
        images = real.images[np.arange(len(real.grades))]
        if kind == "csgan":
            return CsganTrainer(settings.csgan, real, device, 0)
        if kind == "regressor":
            return RegressorTrainer(settings.regressor, real, images, np.mean, device, 0)
        folder = request.getfixturevalue("stable_diffusion")
        latents = Graded(Stack([LatentSpace(folder / "vae", 3, device).stored_posteriors(images, True)]), real.grades)
        diffusion = settings.diffusion.model_copy(update={"pretrained": str(folder), "synthetic_ratio": 0})
        shape = (settings.data.image_size, 3)
        return DiffusionTrainer(diffusion, latents, shape, device, 0, checkpoint=folder, vae=folder / "vae")

    return new_trainer


@pytest.fixture
def measured(request, device, record_testsuite_property):
    """Records a figure under the check's name, in the part's XML file."""
    if device.where.type == "cuda":
        torch.cuda.empty_cache()
        torch.cuda.reset_peak_memory_stats()

    def measured(name, value):
        record_testsuite_property(f"{request.node.name} {name}", value)

    measured("device", f"{device.name}, PyTorch {torch.__version__}")
    yield measured
    measured("peak_gib", device.peak_bytes() / 2**30)
