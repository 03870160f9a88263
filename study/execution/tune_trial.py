"""The function that a Tune trial runs. It imports little, since every trial's process has to."""

from typing import Any

import ray
from ray import tune


def cross_validate(config: dict[str, Any], broker_name: str) -> None:
    """Report each fold of the configuration as it is scored, until the scheduler stops the trial.

    The stages run as Ray tasks that trials share, so a trial holds no CPU or GPU while it waits.
    """
    broker = ray.get_actor(broker_name)
    trial_id = tune.get_context().get_trial_id()
    while True:
        result: Any = ray.get(broker.next_result.remote(trial_id))
        if isinstance(result, Exception):
            raise result
        tune.report(result)
