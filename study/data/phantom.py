"""Draw a procedural, endoscopy-like cohort, for trying the tool without data. It is no model of real disease.

A patient has a colour of mucosa and a typical severity. A frame has its own view, its own lighting and a hidden
continuous severity from 0 to 3. Its grade is that severity as a slightly noisy reader would round it. As severity
rises, vessels fade, the wall reddens, folds flatten, and then ulcers and bleeding appear.
"""

from dataclasses import dataclass

import numpy as np
from PIL import Image

from trainables.datasets import stream

VERSION = 1
WORST = 3


@dataclass(frozen=True)
class Frame:
    seed: int
    patient: int
    number: int
    severity: float
    grade: int

    def render(self, size: int) -> Image.Image:
        """Draw the frame, at no less than 64 pixels a side so that fine detail is averaged and not aliased."""
        size = max(size, 64)
        severity = self.severity
        random = stream(self.seed, f"frame {self.number}", self.patient)
        y, x = np.mgrid[-1 : 1 : size * 1j, -1 : 1 : size * 1j].astype(np.float32)

        def smooth_noise(frequency: float) -> np.ndarray:
            """Draw smooth noise with a variance of about 1, as the sum of six plane waves."""
            waves = random.normal(0, [frequency, frequency, 10], (6, 3))
            across, down, phase = waves.T[..., None, None].astype("f")
            return np.sin(across * x + down * y + phase).sum(0) / np.sqrt(3)

        def paint(colour: tuple[float, float, float], amount: np.ndarray | float) -> None:
            wall[:] += (np.array(colour) - wall) * np.clip(amount, 0, 1)[..., None]

        tint = stream(self.seed, "mucosa", self.patient).normal(0, 0.025, 3)
        wall = np.tile(np.array([0.90, 0.68, 0.58]) + tint, (size, size, 1))
        vessels = np.exp(-((smooth_noise(4) / 0.2) ** 2)) * 0.5 * max(0, 1 - severity / 1.8)
        redness = severity / WORST * (0.75 + 0.15 * smooth_noise(2))
        bleeding = (smooth_noise(5) - 2.6 + 1.3 * max(0, severity - 1.8)) * 2 * (severity > 1.8)
        ulcers = (smooth_noise(4) - 2.4 + 0.8 * max(0, severity - 1.2)) * 3 * (severity > 1.2)
        paint((0.70, 0.30, 0.32), vessels)
        paint((0.78, 0.22, 0.20), redness)
        paint((0.45, 0.04, 0.06), bleeding)
        paint((0.96, 0.92, 0.74), ulcers)

        centre_x, centre_y = random.uniform(-0.45, 0.45, 2)
        stretch = random.uniform(0.8, 1.25)
        distance = np.hypot((x - centre_x) * stretch, (y - centre_y) / stretch) + 0.03 * smooth_noise(2)
        depth = 1 - 0.92 * np.exp(-((distance / random.uniform(0.28, 0.5)) ** 2))
        folds = 1 + 0.12 * (1 - 0.25 * severity) * np.sin(distance * random.uniform(9, 14) + random.uniform(0, 6.3))
        lit = wall * (depth * folds * random.uniform(0.8, 1.0))[..., None]
        lit += random.normal(0, 0.01, lit.shape)
        return Image.fromarray((lit.clip(0, 1) * 255).round().astype(np.uint8))


def frames(patients: int, seed: int) -> list[Frame]:
    """Make three to nine frames for each patient, most of them mild."""
    all_frames = []
    for patient in range(patients):
        random = stream(seed, "patient", patient)
        typical_severity = WORST * random.beta(0.7, 1.3)
        for number in range(random.integers(3, 10)):
            severity = float(np.clip(typical_severity + random.normal(0, 0.45), 0, WORST))
            grade = int(np.clip(round(severity + random.normal(0, 0.2)), 0, WORST))
            all_frames.append(Frame(seed, patient, number, severity, grade))
    return all_frames
