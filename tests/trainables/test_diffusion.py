import json
import shutil

import numpy as np
import pytest
import torch
from diffusers import DDIMScheduler, DDPMScheduler, DPMSolverMultistepScheduler, UNet2DConditionModel
from diffusers.training_utils import compute_snr
from safetensors.torch import load_file, save_file
from transformers import CLIPTextModel

from search_spaces.errors import InputError
from search_spaces.models import Sampling
from tests.trainables import tiny
from trainables.datasets import stream
from trainables.devices import Device
from trainables.diffusion.denoiser import Denoiser
from trainables.diffusion.embedders import OrdinalEmbedder, TextEmbedder
from trainables.diffusion.sampling import DiffusionSampler, cubic_timesteps
from trainables.diffusion.spaces import LatentSpace
from trainables.diffusion.training import min_snr_weights, shifted_cosine_betas
from trainables.loop import train
from trainables.preprocessing import Preprocessing

KEPT = torch.zeros(3, dtype=torch.bool)


def test_min_snr_weights_follow_the_closed_forms():
    scheduler = DDPMScheduler()
    snr = compute_snr(scheduler, torch.arange(1000))
    for prediction, divisor in [("epsilon", snr), ("v_prediction", snr + 1), ("sample", 1)]:
        weights = min_snr_weights(scheduler.alphas_cumprod, 5, prediction)
        torch.testing.assert_close(weights, snr.clamp(max=5) / divisor, rtol=1e-3, atol=0)
    assert min_snr_weights(scheduler.alphas_cumprod, None, "epsilon").unique().tolist() == [1]
    assert [min_snr_weights(torch.zeros(1), 1, kind).item() for kind in ("epsilon", "v_prediction")] == [1, 0]


def test_the_noise_shift_divides_every_snr():
    plain, shifted = (
        DDPMScheduler(beta_schedule="squaredcos_cap_v2"),
        DDPMScheduler(trained_betas=shifted_cosine_betas(2)),
    )
    steps = torch.arange(10, 1000)
    torch.testing.assert_close(compute_snr(shifted, steps) * 4, compute_snr(plain, steps), rtol=1e-2, atol=0)


def test_boe_interpolates_its_table_and_aoe_its_running_sum():
    levels = torch.tensor([0, 1.25, 3])
    boe, aoe = OrdinalEmbedder(4, 64, additive=False), OrdinalEmbedder(4, 64, additive=True)
    a, b, c, d = boe.rows
    torch.testing.assert_close(boe(levels, KEPT)[:, 0], torch.stack([a, 0.75 * b + 0.25 * c, d]))
    a, b, c, d = aoe.rows
    torch.testing.assert_close(aoe(levels, KEPT)[:, 0], torch.stack([a, a + b + 0.25 * c, a + b + c + d]))
    assert aoe(torch.arange(3.0), KEPT).mean((1, 2)).diff().tolist() == pytest.approx([0.05, 0.05], abs=0.015)
    torch.testing.assert_close(aoe(levels, ~KEPT)[:, 0], aoe.null.expand(3, -1))


def test_the_text_baseline_encodes_the_number_as_a_string(tiny_weights):
    encoder = CLIPTextModel.from_pretrained(tiny_weights / "sd/text_encoder")
    one_and_a_half, nothing = [22, 12, 21, 16, 23, 23, 23, 23], [22] + [23] * 7
    embedder = TextEmbedder(tiny_weights / "sd")
    tokens = embedder(torch.tensor([1.5, 1.5]), torch.tensor([False, True]))
    torch.testing.assert_close(tokens, encoder(torch.tensor([one_and_a_half, nothing])).last_hidden_state)
    assert not list(embedder.parameters())


def test_one_token_attention_equals_diffusers_own_and_leaves_no_trained_weight_unused(tiny_weights):
    stock, ours = (UNet2DConditionModel.from_pretrained(tiny_weights / "sd/unet") for _ in "ab")
    denoiser = Denoiser(ours, "aoe", 4, None)
    noisy, times, levels = torch.randn(3, 4, 8, 8), torch.tensor([1, 500, 999]), torch.tensor([0, 1.5, 3])
    output = denoiser(noisy, times, levels, KEPT)
    torch.testing.assert_close(output, stock(noisy, times, denoiser.embedder(levels, KEPT)).sample, rtol=0, atol=1e-5)
    output.sum().backward()
    assert all((weight.grad is not None) == weight.requires_grad for weight in denoiser.parameters())


def test_the_synthetic_ratio_is_a_share_of_draws_that_keeps_grades_even():
    trainer = tiny.diffusion(batch_size=30_000, synthetic_ratio=0.3)
    rows, grades = trainer.draw(stream(0, "test"))
    synthetic = rows >= 30
    assert synthetic.mean() == pytest.approx(0.3, abs=0.01)
    assert (rows % 3 == grades).all()
    assert np.bincount(grades[synthetic]) / synthetic.sum() == pytest.approx([1 / 3] * 3, abs=0.02)


@pytest.mark.parametrize("saving", [{"micro_batch": 3}, {"gradient_checkpointing": True}])
def test_saving_memory_changes_no_loss(saving):
    plain, saved = train(tiny.diffusion()), train(tiny.diffusion(**saving))
    assert [point["loss"] for point in saved] == pytest.approx([point["loss"] for point in plain], rel=1e-3)


def test_a_checkpoint_keeps_its_own_schedule_and_latents_are_not_clipped(tiny_weights, tmp_path):
    tiny.diffusion(checkpoint=tiny_weights / "sd").save(tmp_path)
    solver = DiffusionSampler(tmp_path, Sampling(solver="ddpm", steps=50), tiny.CPU)._solver()
    assert (solver.config.prediction_type, solver.config.clip_sample, len(solver.timesteps)) == ("epsilon", False, 50)
    assert solver.betas[[0, -1]].tolist() == pytest.approx([0.00085, 0.012])
    assert str(tiny_weights) not in (tmp_path / "model.json").read_text()


@pytest.mark.parametrize(("spacing", "ends"), [(None, [999, 67]), ("leading", [931, 63])])
def test_dpm_spaces_its_steps_as_diffusers_does_for_the_checkpoints_file(spacing, ends, tiny_weights, tmp_path):
    shutil.copytree(tiny_weights / "sd", tmp_path / "sd")
    file = tmp_path / "sd/scheduler/scheduler_config.json"
    config = json.loads(file.read_text()) | {"timestep_spacing": spacing}
    file.write_text(json.dumps({name: value for name, value in config.items() if value is not None}))
    stock = DPMSolverMultistepScheduler.from_pretrained(file.parent)
    stock.set_timesteps(15)
    tiny.diffusion(checkpoint=tmp_path / "sd").save(tmp_path)
    ours = DiffusionSampler(tmp_path, Sampling(), tiny.CPU)._solver().timesteps
    assert ours.tolist() == stock.timesteps.tolist() and ours[[0, -1]].tolist() == ends


def test_a_checkpoint_that_lacks_a_weight_is_refused(tiny_weights, tmp_path):
    shutil.copytree(tiny_weights / "sd", tmp_path, dirs_exist_ok=True)
    file = tmp_path / "unet/diffusion_pytorch_model.safetensors"
    save_file({name: own.clone() for name, own in load_file(file).items() if name != "conv_in.bias"}, file)
    with pytest.raises(InputError, match=r"conv_in\.bias"):
        tiny.diffusion(checkpoint=tmp_path)


def test_stored_posteriors_are_the_vaes_own(tiny_weights):
    space, pixels = LatentSpace(tiny_weights / "sd/vae", 3, tiny.CPU), tiny.brightening().images[np.arange(2)]
    mirrored = space.vae.encode(tiny.CPU.images(pixels).flip(3)).latent_dist
    expected = torch.stack([mirrored.mean, mirrored.std], 1) * 0.18215
    np.testing.assert_allclose(space.stored_posteriors(pixels, mirror=True)[:, 1], expected, atol=1e-5)


def test_the_real_vae_gives_a_radiograph_back(cached, real_data):
    space = LatentSpace(cached("vae", "stabilityai/sd-vae-ft-mse"), 1, tiny.CPU)
    image = tiny.CPU.images(Preprocessing(64, 1).read(min((real_data / "knee/0").iterdir()))[None])
    latents = space.encode(image)
    assert 0.4 < latents.std() < 1.6
    assert (space.decode(latents) - image).abs().mean() < 0.12


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    folder = tmp_path_factory.mktemp("diffusion")
    small = {"widths": [16], "patch": 4, "prediction": "sample", "noise_shift": 8, "min_snr_gamma": None}
    trainer = tiny.diffusion(steps=300, batch_size=12, learning_rate=5e-3, **small)
    train(trainer)
    trainer.save(folder)
    return folder


@pytest.mark.parametrize("solver", ["dpm", "ddpm"])
def test_it_learns_the_levels_and_a_sequence_does_not_depend_on_its_batch(trained, solver):
    sampler = DiffusionSampler(trained, Sampling(solver=solver, steps=8, guidance_scale=1), tiny.CPU)
    levels = np.array([0, 0.5, 1, 1.5, 2])
    images = sampler.images(0, np.full(5, 7), levels)
    assert images.mean((1, 2, 3))[::2] == pytest.approx([30, 120, 210], abs=30)
    in_other_company = sampler.images(0, np.array([3, 7]), np.array([2, 0.5]))
    np.testing.assert_allclose(in_other_company[1].astype(int), images[1], atol=1)


def test_weights_converted_once_give_the_images_that_autocast_gives(tiny_weights, tmp_path, monkeypatch):
    tiny.diffusion(checkpoint=tiny_weights / "sd").save(tmp_path)

    def images():
        sampler = DiffusionSampler(tmp_path, Sampling(steps=3), Device.choose("bf16", gpu=False))
        return sampler.images(0, np.arange(2), np.array([0, 1.5])), sampler.denoiser.unet.conv_in.weight.dtype

    converted = images()
    monkeypatch.setattr(Device, "freeze", lambda device, module: device.place(module).eval())
    plain = images()
    assert (converted[1], plain[1]) == (torch.bfloat16, torch.float32) and (converted[0] == plain[0]).all()


def test_a_few_cubic_steps_come_nearer_to_many_steps_than_a_few_even_ones(trained):
    def images(solver, steps):
        sampler = DiffusionSampler(trained, Sampling(solver=solver, steps=steps, guidance_scale=1), tiny.CPU)
        return sampler.images(0, np.arange(20), np.linspace(0, 2, 20)).astype(int)

    cubic, even = (np.abs(images(solver, 8) - images("dpm", 200)).mean() for solver in ("dpm_cubic", "dpm"))
    assert cubic < even


def test_cubic_timesteps_fall_from_the_last_without_a_repeat():
    assert cubic_timesteps(8, 1000) == [999, 671, 423, 246, 127, 54, 17, 2]
    for steps in range(1, 1000):
        found = cubic_timesteps(steps, 1000)
        assert len(found) == steps and found[0] == 999 and found[-1] >= 0 and (np.diff(found) < 0).all()


def test_guidance_extrapolates_from_the_null_embedding(trained):
    sampler = DiffusionSampler(trained, Sampling(), tiny.CPU)
    given = torch.randn(3, 48, 4, 4), torch.tensor(500), torch.tensor([0.0, 1, 2])
    conditional, null = sampler.denoiser(*given, KEPT), sampler.denoiser(*given, ~KEPT)
    torch.testing.assert_close(sampler._guided(*given, 3), null + 3 * (conditional - null), atol=1e-4, rtol=0)
    torch.testing.assert_close(sampler._guided(*given, 1), conditional, atol=1e-4, rtol=0)


@pytest.mark.parametrize("prediction", ["epsilon", "v_prediction", "sample"])
def test_a_step_back_from_noise_is_diffusers_ddim(trained, prediction):
    sampler = DiffusionSampler(trained, Sampling(), tiny.CPU)
    sampler.schedule["prediction_type"] = prediction
    ddim = DDIMScheduler.from_config(sampler.schedule, clip_sample=False)
    ddim.set_timesteps(10)
    sample, levels = torch.randn(1, 48, 4, 4), np.array([1.0])
    expected = ddim.step(sampler._guided(sample, torch.tensor(499), torch.ones(1), 1), 499, sample).prev_sample
    torch.testing.assert_close(sampler._walk(sample, ddim.alphas_cumprod, torch.tensor([499, 399]), levels), expected)


def test_inversion_keeps_an_image_at_its_own_level_and_moves_it_at_others(trained):
    sampler, pixels = DiffusionSampler(trained, Sampling(), tiny.CPU), tiny.brightening().images[np.array([1])][0]
    milder, same, worse = sampler.edit(pixels, 1, np.array([0, 1, 2])).astype(float)
    assert np.corrcoef(same.ravel(), pixels.ravel())[0, 1] > 0.9
    assert milder.mean() + 30 < same.mean() < worse.mean() - 30


def test_a_fine_tuned_checkpoint_saves_as_a_stable_diffusion_pipeline(tiny_weights, tmp_path):
    from diffusers import StableDiffusionPipeline
    from safetensors.torch import load_file

    from trainables.diffusion.layout import save_pretrained

    tiny.diffusion(checkpoint=tiny_weights / "sd").save(tmp_path / "trained")
    save_pretrained(tmp_path / "trained", tmp_path / "pipeline")
    tokens = load_file(tmp_path / "pipeline/embeddings.safetensors")
    given = {"prompt_embeds": tokens["grades"][None, 2:], "negative_prompt_embeds": tokens["null"][None, None]}
    pipeline = StableDiffusionPipeline.from_pretrained(tmp_path / "pipeline", text_encoder=None, tokenizer=None)
    assert pipeline(**given, height=16, width=16, num_inference_steps=2).images[0].size == (16, 16)
