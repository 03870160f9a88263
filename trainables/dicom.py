"""Read DICOM files as a viewer shows them. Of their tags, only the patient's id leaves this module."""

from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import pydicom
from PIL import Image
from pydicom.encaps import generate_frames
from pydicom.pixels import apply_color_lut, apply_modality_lut, apply_voi, apply_windowing
from pydicom.uid import JPEGExtended12Bit

FAR = 1e30
"""This value lies beyond either end of any window."""
SIGNED = 1
"""This is the Pixel Representation of values that are stored with a sign."""


def read_header(source: Path | BinaryIO) -> Any:
    """Parse the file, without decoding its pixels. Raises ValueError unless it holds exactly one image."""
    try:
        dataset = pydicom.dcmread(source)
        frames = int(dataset.get("NumberOfFrames") or 1)
    except Exception as error:  # pydicom's parsers have no common error class
        raise ValueError(f"it is no valid DICOM file ({type(error).__name__})") from None
    if not dataset.get("Rows") or not dataset.get("Columns"):
        raise ValueError("it is a DICOM file without an image, such as a report")
    if frames > 1:
        raise ValueError(f"it is a DICOM volume or clip of {frames} frames; export the one that was graded")
    return dataset


def patient_id(file: Path) -> str:
    """Return the file's Patient ID. It is empty if there is none, or if the file cannot be parsed."""
    try:
        dataset = pydicom.dcmread(file, stop_before_pixels=True, specific_tags=["PatientID"])
        return str(dataset.get("PatientID") or "").strip()
    except Exception:
        return ""


def displayed(dataset: Any) -> Image.Image | np.ndarray:
    """Return the image in 8 bits, by its window or else its stored bits. Raises ValueError if it cannot be decoded.

    Without a window, 16 stored bits or more say only how large the container is. Such an image comes back as its
    values, like a 16-bit PNG, for the study's own range to scale.
    """
    try:
        return _displayed(dataset)
    except MemoryError:
        raise
    except Exception as error:  # each decoder has its own
        cause = " ".join(str(error).split())[:200]
        raise ValueError(f"its DICOM pixels cannot be decoded; export it uncompressed ({cause})") from None


def _displayed(dataset: Any) -> Image.Image | np.ndarray:
    stored = _stored_values(dataset)
    if dataset.PhotometricInterpretation == "PALETTE COLOR":
        colours = apply_color_lut(stored, dataset)[..., :3]
        surplus_bits = 8 * (colours.itemsize - 1)
        return Image.fromarray((colours >> surplus_bits).astype(np.uint8))
    bits = dataset.get("BitsStored") or dataset.BitsAllocated
    if stored.ndim == 3:
        return Image.fromarray(_to_8_bits(stored, 0, 2**bits - 1))

    if dataset.get("PixelRepresentation") == SIGNED:
        stored_ends = np.array([-(2 ** (bits - 1)), 2 ** (bits - 1) - 1])
    else:
        stored_ends = np.array([0, 2**bits - 1])
    values = apply_modality_lut(stored, dataset)
    black, white = np.sort(apply_modality_lut(stored_ends, dataset)).astype(float)
    is_negative = dataset.PhotometricInterpretation == "MONOCHROME1" or dataset.get("PresentationLUTShape") == "INVERSE"

    if dataset.get("WindowCenter") is not None and dataset.get("WindowWidth"):
        values = apply_windowing(values, dataset)
        black, white = apply_windowing(np.array([-FAR, FAR]), dataset)
    elif dataset.get("VOILUTSequence"):
        values = apply_voi(np.rint(values).astype(np.int64), dataset)
        table_bits = dataset.VOILUTSequence[0].LUTDescriptor[2]
        black = 0
        white = 2**table_bits - 1
    elif bits >= 16:
        if is_negative:
            values = black + white - values
        return values.astype(np.float32)
    if is_negative:
        black, white = white, black
    return Image.fromarray(_to_8_bits(values, black, white))


def _stored_values(dataset: Any) -> np.ndarray:
    if dataset.file_meta.TransferSyntaxUID == JPEGExtended12Bit and dataset.BitsStored > 8:
        import imagecodecs  # pydicom's one decoder for these is under the GPL

        return imagecodecs.jpeg8_decode(next(generate_frames(dataset.PixelData, number_of_frames=1)))
    return dataset.pixel_array


def _to_8_bits(values: np.ndarray, black: float, white: float) -> np.ndarray:
    shares = (values.astype(np.float32) - np.float32(black)) / np.float32(white - black)
    return (shares * 256).clip(0, 255).astype(np.uint8)
