"""The regressor: a column `image` of files' bytes in; `severity`, `grade` and `spread` out.

The parameter `fold` picks one fold's model. Its default, -1, is their ensemble.
"""

from pathlib import Path
from typing import Any

import mlflow


class Regressor(mlflow.pyfunc.PythonModel):
    def load_context(self, context: Any) -> None:
        from trainables.devices import Device
        from trainables.preprocessing import Preprocessing
        from trainables.regressor.ensemble import Ensemble

        config = context.model_config
        folders = [Path(context.artifacts[f"fold_{fold}"]) for fold in range(len(context.artifacts))]
        shared = Preprocessing(**config["preprocessing"]), config["grades"], Device.choose(config["precision"])
        self.models = {fold: Ensemble([own], *shared) for fold, own in enumerate(folders)} | {
            -1: Ensemble(folders, *shared)
        }

    def predict(self, context, model_input, params=None):  # type: ignore[no-untyped-def]  # MLflow enforces hints
        return self.models[(params or {}).get("fold", -1)].predict(list(model_input["image"]))


mlflow.models.set_model(Regressor())
