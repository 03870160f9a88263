"""The regressor: a column `image` of files' bytes in; `severity`, `grade` and `spread` out.

The parameter `fold` picks one fold's model. Its default, -1, is their ensemble.
"""

from pathlib import Path
from typing import Any

import pandas as pd
from mlflow.models import set_model
from mlflow.pyfunc.model import PythonModel


class Regressor(PythonModel):
    def load_context(self, context: Any) -> None:
        from trainables.devices import Device
        from trainables.preprocessing import Preprocessing
        from trainables.regressor.ensemble import Ensemble
        from trainables.saved_components import load_carried_plugin

        config = context.model_config
        folders = [Path(context.artifacts[f"fold_{fold}"]) for fold in range(len(context.artifacts))]
        for folder in folders:
            load_carried_plugin(folder)
        shared = Preprocessing(**config["preprocessing"]), config["grades"], Device.choose(config["precision"])
        self.models = {fold: Ensemble([folder], *shared) for fold, folder in enumerate(folders)}
        self.models[-1] = Ensemble(folders, *shared)

    def predict(self, context: Any, model_input: pd.DataFrame, params: dict[str, Any] | None = None) -> pd.DataFrame:
        return self.models[(params or {}).get("fold", -1)].predict(list(model_input["image"]))


set_model(Regressor())
