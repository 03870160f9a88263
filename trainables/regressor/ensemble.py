"""Trained regressors as users call them: image files in, grades out."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from search_spaces.scale import to_grades
from trainables.devices import Device
from trainables.preprocessing import ImageFile, Preprocessing
from trainables.regressor.model import Grader

CHUNK = 256


class Ensemble:
    """The mean of one or more folds' regressors, with the study's preprocessing."""

    def __init__(self, folders: Sequence[Path], preprocessing: Preprocessing, grades: Sequence[str], device: Device):
        self.graders = [device.place(Grader.load(folder)) for folder in folders]
        self.preprocessing = preprocessing
        self.grades = grades
        self.device = device

    def severities(self, pixels: np.ndarray) -> np.ndarray:
        """Return each fold's output for preprocessed images, as an array (fold, image)."""
        return np.stack([self.device.for_width(grader.width).infer(grader, pixels) for grader in self.graders])

    def predict(self, images: ImageFile | Sequence[ImageFile]) -> pd.DataFrame:
        """Grade image files, after preprocessing them as the study did.

        Example:
            grader = study.load("knees").best().regressor()
            grader.predict(["left.png", "right.png"])["grade"]

        Args:
            images: One image or several, each as a file's path or its bytes.

        Returns:
            A row per image, with its `severity` (0 is the mildest grade), the name of the nearest `grade`, and the
            `spread`, which is the standard deviation of the folds' severities.
        """
        files = [images] if isinstance(images, str | Path | bytes) else list(images)
        chunks = (files[start : start + CHUNK] for start in range(0, len(files), CHUNK))
        tables = [self.grade(np.stack(list(map(self.preprocessing.read, chunk)))) for chunk in chunks]
        return pd.concat(tables, ignore_index=True) if tables else pd.DataFrame(columns=["severity", "grade", "spread"])

    def grade(self, pixels: np.ndarray) -> pd.DataFrame:
        """Return the table of `predict` for images that are already preprocessed."""
        by_fold = self.severities(pixels).astype(float)
        severity = by_fold.mean(0)
        grade = np.array(self.grades)[to_grades(severity, len(self.grades))]
        spread = by_fold.std(0, ddof=min(1, len(by_fold) - 1))
        return pd.DataFrame({"severity": severity, "grade": grade, "spread": spread})
