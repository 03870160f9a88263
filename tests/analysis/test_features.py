import shutil

import numpy as np
import pytest
import timm
import torch
from cleanfid.fid import get_files_features
from cleanfid.inception_torchscript import InceptionV3W
from PIL import Image
from transformers import CLIPModel

from analysis.distances import frechet
from analysis.features import extract
from search_spaces.errors import InputError
from trainables.preprocessing import Preprocessing

CPU = torch.device("cpu")


def pixels(side, channels=3):
    return np.random.default_rng(0).integers(256, size=(3, side, side, channels), dtype=np.uint8)


def test_inception_features_equal_clean_fids_own_pipeline(tiny_weights, tmp_path):
    files = [str(tmp_path / f"{index}.png") for index in range(3)]
    for file, image in zip(files, pixels(40), strict=True):
        Image.fromarray(image).save(file)
    network = InceptionV3W(str(tiny_weights / "inception"), download=False)
    expected = get_files_features(files, network, num_workers=0, device=CPU, mode="clean", verbose=False)
    np.testing.assert_allclose(extract("inception", tiny_weights / "inception", pixels(40), CPU), expected, atol=1e-5)


def test_clip_features_are_the_whole_models_image_embeddings(tiny_weights):
    model = CLIPModel.from_pretrained(tiny_weights / "clip")
    inputs = torch.tensor((pixels(28) / 255 - [0.5, 0.4, 0.4]) / 0.3).float().permute(0, 3, 1, 2)
    expected = model.visual_projection(model.vision_model(inputs).pooler_output).detach()
    np.testing.assert_allclose(extract("clip", tiny_weights / "clip", pixels(28), CPU), expected, atol=1e-4)


def test_vgg16_features_are_those_before_the_classifier(tiny_weights):
    model = timm.create_model(f"local-dir:{tiny_weights / 'vgg16'}", pretrained=True).eval()
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(model) | {"crop_pct": 1.0})
    inputs = torch.stack([transform(Image.fromarray(image)) for image in pixels(32)])
    expected = model.forward_head(model.forward_features(inputs), pre_logits=True).detach()
    np.testing.assert_allclose(extract("vgg16", tiny_weights / "vgg16", pixels(32), CPU), expected, atol=1e-5)


@pytest.mark.parametrize("family", ["inception", "clip", "vgg16", "dinov2"])
def test_grey_images_on_any_device_give_the_features_of_their_rgb_copies(family, tiny_weights):
    device, grey = torch.device("cuda" if torch.cuda.is_available() else "cpu"), pixels(20, 1)
    expected = extract(family, tiny_weights / family, grey.repeat(3, -1), CPU)
    np.testing.assert_allclose(extract(family, tiny_weights / family, grey, device), expected, atol=1e-2)


@pytest.mark.parametrize(("family", "network"), [("dinov2", "Dinov2Model"), ("vgg16", "VGG-16")])
def test_missing_weights_are_not_filled_at_random(family, network, tiny_weights, tmp_path):
    shutil.copytree(tiny_weights / family, tmp_path, dirs_exist_ok=True)
    shutil.copy(tiny_weights / "clip/model.safetensors", tmp_path)
    with pytest.raises(InputError, match=f"not those of a {network}"):
        extract(family, tmp_path, pixels(28), CPU)


def test_the_real_dinov2_tells_radiographs_from_endoscopy(cached, real_data):
    folder = cached("dinov2", "facebook/dinov2-small")
    files = sorted(real_data.glob("knee/0/*"))[:12] + sorted(real_data.glob("limuc-frames/*/*"))[:6]
    features = extract("dinov2", folder, np.stack(list(map(Preprocessing(128, 3).read, files))), CPU)
    assert frechet(features[:6], features[6:12]) * 3 < frechet(features[:6], features[12:])
