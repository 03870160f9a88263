"""The names of the metrics, their directions, and the families in which they are computed together."""

from dataclasses import dataclass

from search_spaces.components import MetricSpec


@dataclass(frozen=True)
class Metric:
    family: str
    maximise: bool

    def merit(self, value: float) -> float:
        """Return the value on a scale where more is better."""
        return value if self.maximise else -value


def _family(family: str, maximise: str = "", minimise: str = "") -> dict[str, Metric]:
    return {name: Metric(family, name in maximise.split()) for name in f"{maximise} {minimise}".split()}


GRADING_METRICS = [
    MetricSpec(name=name, maximise=name not in ("mae", "rmse"), score=f"analysis.grading:{name}")
    for name in ("qwk", "f1", "precision", "recall", "accuracy", "mae", "rmse")
]
METRICS = {
    **_family(
        "consistency",
        "spearman monotonicity anatomy consistency_qwk consistency_accuracy",
        "consistency_mae consistency_rmse",
    ),
    **_family("inception", minimise="fid kid"),
    **_family("clip", minimise="cmmd"),
    **_family("vgg16", "precision_vgg16 recall_vgg16"),
    **_family("dinov2", minimise="fd_dinov2"),
}
"""The metrics of generators. The registry adds each grading metric as it is registered."""
GENERATOR_METRICS = tuple(METRICS)
FEATURE_FAMILIES = ("inception", "clip", "vgg16", "dinov2")

# What `evaluation.metrics` may ask for. A metric brings the rest of its family with it.
EVALUATIONS = {name: name for name in ("consistency", "memorisation", "umap")} | {
    name: metric.family for name, metric in METRICS.items() if metric.family in FEATURE_FAMILIES
}

# What the answer shows of a generator, and the `memorised_share` above which it warns.
CONSISTENCY = ("consistency_rmse", "consistency_mae", "consistency_accuracy", "consistency_qwk")
QUALITY = ("fid", "kid", "cmmd", "fd_dinov2", "precision_vgg16", "recall_vgg16", "silhouette")
MEMORISED = 0.1
