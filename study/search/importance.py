"""How much each swept setting matters."""

import warnings

import optuna

from search_spaces.settings import Settings
from study.search.optuna_view import OptunaView, Scored

BEST_SHARE = 0.3


def importances(settings: Settings, scored: Scored) -> dict[str, float]:
    """Return how much each setting that varied sets the best 30% of configurations apart, by Optuna's PED-ANOVA.

    The shares add up to 1, and the largest comes first. There are none if no setting matters.
    """
    study = OptunaView(settings).for_proposing(optuna.samplers.RandomSampler(0), scored)
    with warnings.catch_warnings(action="ignore"):
        evaluator = optuna.importance.PedAnovaImportanceEvaluator(target_quantile=BEST_SHARE)
        shares = optuna.importance.get_param_importances(study, evaluator=evaluator, target=_loss)
    # PED-ANOVA's smoothing gives some importance even to a setting that never changed.
    varied = {name: float(share) for name, share in shares.items() if _has_varied(name, scored)}
    total = sum(varied.values())
    ranked = sorted(varied, key=lambda name: (-varied[name], name))
    return {name: varied[name] / total for name in ranked} if total else {}


def _loss(trial: optuna.trial.FrozenTrial) -> float:
    return -trial.values[0]


def _has_varied(name: str, scored: Scored) -> bool:
    return len({str(configuration.params[name]) for configuration, _ in scored if name in configuration.params}) > 1
