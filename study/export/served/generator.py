"""The generator: a row per sequence in, with its `seed` and, to start from a real one, an `image` file's bytes.

Out come a row per level: `sequence`, `level` and `pixels`. A generator that edits real images needs the image.
"""

from functools import lru_cache
from pathlib import Path
from typing import Any

import pandas as pd
from mlflow.models import set_model
from mlflow.pyfunc.model import PythonModel


class Generator(PythonModel):
    def load_context(self, context: Any) -> None:
        from search_spaces.models import Sampling
        from trainables.devices import Device
        from trainables.preprocessing import Preprocessing
        from trainables.progressions import Progressions
        from trainables.saved_components import load_carried_plugin

        config = context.model_config

        @lru_cache(maxsize=1)  # five folds of Stable Diffusion would fill a card
        def of_fold(fold: int) -> Progressions:
            folder = Path(context.artifacts[f"fold_{fold}"])
            load_carried_plugin(folder)
            sampling = Sampling(**config["sampling"][fold])
            return Progressions(
                folder, sampling, Preprocessing(**config["preprocessing"]), Device.choose(config["precision"])
            )

        self.of_fold = of_fold

    def predict(self, context: Any, model_input: pd.DataFrame, params: dict[str, Any] | None = None) -> pd.DataFrame:
        params = params or {}
        generator = self.of_fold(params.get("fold", 0))
        step = params.get("step", 0.25)
        rows = []
        for number, request in enumerate(model_input.to_dict("records")):
            if isinstance(request.get("image"), bytes):
                made = generator.from_image(request["image"], step, seed=request["seed"], level=request.get("level"))
            else:
                made = generator.sequences(1, step, request["seed"])
            rows += [(number, level, image.tolist()) for level, image in zip(made.levels, made.images[0], strict=True)]
        return pd.DataFrame(rows, columns=["sequence", "level", "pixels"])


set_model(Generator())
