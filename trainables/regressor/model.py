"""A timm backbone whose outputs its loss turns into a continuous severity."""

from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any, Self

import timm
import torch
from torch import Tensor, nn

from search_spaces.components import LossSpec, resolve
from search_spaces.errors import InputError, did_you_mean
from search_spaces.models import Regressor
from search_spaces.registry import COMPONENTS
from trainables.devices import WIDE
from trainables.regressor.losses import GraderLoss
from trainables.saved_components import saved_spec
from trainables.saving import read_description, read_weights


def default_weights(backbone: str) -> str | None:
    """Return the hub name of timm's weights for a backbone, if it has any."""
    if not timm.is_model(backbone):
        raise InputError(f"regressor.backbone: timm has no {backbone!r}. {did_you_mean(backbone, timm.list_models())}")
    return getattr(timm.models.get_pretrained_cfg(backbone), "hf_hub_id", None)


def _pretrained_backbone(name: str, folder: Path, options: dict[str, Any]) -> Any:
    """Build a backbone from a weights file. Raises InputError unless that gives every weight but the new head's.

    When it replaces a head, timm loads whatever fits and leaves the rest at random. So a hook on each module that it
    builds hears which weights the file lacked.
    """
    missing: dict[nn.Module, list[str]] = {}

    def watch(parent: nn.Module, *_: Any) -> None:
        if parent not in missing:
            missing[parent] = []
            hooks.enter_context(parent.register_load_state_dict_post_hook(keep_missing))

    def keep_missing(module: nn.Module, result: Any) -> None:
        missing[module] = list(result.missing_keys)

    overlay = {"file": str(folder / "model.safetensors"), "custom_load": False}
    with ExitStack() as hooks:
        hooks.enter_context(nn.modules.module.register_module_module_registration_hook(watch))
        backbone: Any = timm.create_model(name, pretrained=True, pretrained_cfg_overlay=overlay, **options)
    heads = backbone.pretrained_cfg.get("classifier") or ()
    head_prefixes = tuple(f"{head}." for head in ([heads] if isinstance(heads, str) else heads))
    if lacking := [key for key in missing[backbone] if not key.startswith(head_prefixes)]:
        raise InputError(
            f"regressor.weights: {folder} lacks {len(lacking)} weights of timm's {name}, such as {lacking[0]}. Give "
            "weights that were saved for that model by timm, or auto."
        )
    return backbone


def _subsample_before_shortcuts(backbone: nn.Module) -> None:
    """Compute each strided 1x1 convolution as a plain one on every other pixel, which is the same function.

    With few channels and several threads, oneDNN's strided kernel gives wrong weight gradients, and others each time.
    """
    for layer in backbone.modules():
        if isinstance(layer, nn.Conv2d) and (layer.kernel_size, layer.stride) == ((1, 1), (2, 2)):
            layer.stride = (1, 1)
            layer.register_forward_pre_hook(lambda _, inputs: inputs[0][..., ::2, ::2])


def _build_backbone(settings: Regressor, size: int, channels: int, outputs: int, pretrained: Path | None) -> Any:
    """Build timm's model, narrowed to `settings.width` if that is set, and cut off after `settings.stages`."""
    timm_config: Any = timm.models.get_pretrained_cfg(settings.backbone)
    options: dict[str, Any] = {"num_classes": outputs, "in_chans": channels}
    if timm_config and timm_config.fixed_input_size:
        options["img_size"] = size
    if width := settings.width:
        options |= {"channels": [width << stage for stage in range(4)], "stem_type": "deep", "stem_width": width // 2}
    if pretrained:
        backbone = _pretrained_backbone(settings.backbone, pretrained, options)
    else:
        backbone = timm.create_model(settings.backbone, **options)
    if width:
        _subsample_before_shortcuts(backbone)
    if settings.stages < 4:
        backbone.prune_intermediate_layers([settings.stages])
        backbone.num_features = backbone.feature_info[settings.stages]["num_chs"]
        backbone.reset_classifier(outputs, "avg")
    return backbone


def _per_channel(values: Sequence[float], channels: int) -> Tensor:
    """Shape a value per colour to broadcast over a batch of images. Grey images take the colours' mean."""
    colours = torch.tensor(values, dtype=torch.float32).view(1, -1, 1, 1)
    return colours if channels == 3 else colours.mean(1, keepdim=True)


def _build_loss(name: str, settings: Mapping[str, Any], grade_count: int) -> GraderLoss:
    spec = COMPONENTS[name].spec
    assert isinstance(spec, LossSpec)
    return resolve(spec.loss)(spec.settings and spec.settings(**settings), grade_count)


class Grader(nn.Module):
    """A network that maps images in [-1, 1] to severities on the scale 0 to `grade_count` - 1."""

    backbone: Any
    mean: Tensor
    deviation: Tensor

    def __init__(
        self,
        settings: Regressor,
        size: int,
        channels: int,
        grade_count: int,
        pretrained: Path | None = None,
        loss_settings: Mapping[str, Any] = {},
    ) -> None:
        super().__init__()
        self.description = {
            "settings": settings.model_dump(include={"backbone", "width", "stages", "loss"}),
            "loss_settings": dict(loss_settings),
            "size": size,
            "channels": channels,
            "grade_count": grade_count,
        }
        self.width = settings.width or WIDE
        self.loss = _build_loss(settings.loss, loss_settings, grade_count)
        self.backbone = _build_backbone(settings, size, channels, self.loss.outputs, pretrained)
        self.register_buffer("mean", _per_channel(self.backbone.pretrained_cfg["mean"], channels))
        self.register_buffer("deviation", _per_channel(self.backbone.pretrained_cfg["std"], channels))

    @classmethod
    def load(cls, folder: Path) -> Self:
        description = read_description(folder)
        settings = Regressor(**description.pop("settings"))
        saved_spec(folder, settings.loss)
        grader = cls(settings, **description)
        grader.load_state_dict(read_weights(folder))
        return grader.eval()

    def features(self, images: Tensor) -> Tensor:
        """Return what the last layer reads."""
        return self.backbone.forward_head(self.backbone.forward_features(self._normalised(images)), pre_logits=True)

    def outputs(self, images: Tensor) -> Tensor:
        """Return the network's outputs (image, output), whose meaning the loss gives."""
        return self.backbone(self._normalised(images)).float()

    def forward(self, images: Tensor) -> Tensor:
        outputs = self.outputs(images)
        with torch.autocast(outputs.device.type, enabled=False):
            return self.loss.severity(outputs)

    def _normalised(self, images: Tensor) -> Tensor:
        return ((images + 1) / 2 - self.mean) / self.deviation
