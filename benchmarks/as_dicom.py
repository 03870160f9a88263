"""Write a folder of grey images as 12-bit DICOM, every other one as MONOCHROME1, with the patient in the tags alone.

python -m benchmarks.as_dicom FOLDER PATIENT_PATTERN NEW_FOLDER
"""

import re
import sys
from pathlib import Path

import numpy as np
from PIL import Image

from tests.drawn import write_dicom

WHITE = 2**12 - 1


def main(source: str, pattern: str, target: str) -> None:
    for number, file in enumerate(sorted(Path(source).glob("*/*"))):
        values = np.rint(np.asarray(Image.open(file).convert("L")) / 255 * WHITE).astype(np.uint16)
        is_negative = number % 2 == 1
        folder = Path(target, file.parent.name)
        folder.mkdir(parents=True, exist_ok=True)
        write_dicom(
            folder / f"IM{number:05}",
            WHITE - values if is_negative else values,
            photometric="MONOCHROME1" if is_negative else "MONOCHROME2",
            PatientID=re.findall(pattern, file.name)[0],
            PatientName="Private^Name",
            InstitutionName="Private hospital",
            AccessionNumber=f"Private{number}",
        )


if __name__ == "__main__":
    main(*sys.argv[1:])
