"""The regressor's backbone, and the pretrained weights that go with it."""

from functools import cache

from search_spaces.errors import InputError
from search_spaces.models import RESNET18, Regressor
from study.stages.weights import Revisions, Weights
from trainables.preprocessing import Preprocessing


def backbone_weights(settings: Regressor) -> Weights | None:
    """Return the weights that the backbone starts from, or None if it starts at random."""
    name = None if settings.width else settings.weights
    if settings.backbone != RESNET18:
        from trainables.regressor.model import default_weights

        default = default_weights(settings.backbone)
        if name == "auto" and default is None:
            raise InputError(f"regressor.weights: timm has none for {settings.backbone}. Give a folder, or null.")
    else:
        default = "timm/resnet18.a1_in1k"  # known without the seconds that importing timm takes
    return Weights("regressor.weights", "backbone", default if name == "auto" else name) if name else None


def try_backbone(settings: Regressor, preprocessing: Preprocessing, revisions: Revisions) -> None:
    """Build a regressor other than the usual one now, so that weights that do not fit it stop nothing later."""
    weights = backbone_weights(settings)
    if settings.backbone != RESNET18 or (weights and settings.weights != "auto"):
        try:
            _build(settings.backbone, preprocessing, weights, revisions.known.get(weights) if weights else None)
        except InputError:
            raise
        except Exception as error:  # timm, torch and safetensors each have their own
            raise InputError(
                f"regressor.backbone: {settings.backbone} cannot be built at {preprocessing.size} pixels with the "
                f"weights {weights}. Choose ones that belong together. ({str(error).strip()[:200]})"
            ) from None


@cache
def _build(backbone: str, preprocessing: Preprocessing, weights: Weights | None, _revision: str | None) -> None:
    """Build the regressor once for each revision, so that weights that have changed are tried again."""
    from trainables.regressor.model import Grader

    folder = weights.find() if weights else None
    Grader(Regressor(backbone=backbone), preprocessing.size, preprocessing.channels, 2, folder)
