"""Drawn grey pictures, their altered copies, and DICOM files of them."""

import io
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps
from pydicom import Dataset, FileMetaDataset, uid
from scipy.ndimage import gaussian_filter


def picture(seed, grade=0, size=(64, 64)):
    """Blotches of its own, under a bright bar that all pictures of a grade share."""
    blotches = gaussian_filter(np.random.default_rng(seed).normal(size=size[::-1]), 3)
    pixels = 90 + 22 * blotches / blotches.std()
    pixels[:, size[0] // 2 - 2 - 4 * grade : size[0] // 2 + 2 + 4 * grade] += 80
    return Image.fromarray(pixels.clip(1, 250).astype(np.uint8))


def compressed(image, quality=75):
    image.save(content := io.BytesIO(), "JPEG", quality=quality)
    return Image.open(content)


ALTERATIONS = {
    "compressed": compressed,
    "enlarged": lambda image: image.resize((image.width * 3 // 2, image.height * 3 // 2)),
    "shrunk": lambda image: image.resize((image.width * 3 // 4, image.height * 3 // 4)),
    "mirrored": ImageOps.mirror,
    "rotated": lambda image: image.rotate(3, Image.Resampling.BICUBIC),
}


def place(root, patient, ending="0.png"):
    """The file of a patient whose grade is their number modulo 3."""
    file = Path(root, str(patient % 3), f"p{patient}_{ending}")
    file.parent.mkdir(parents=True, exist_ok=True)
    return file


def write_pictures(root, patients=range(60), draw=lambda patient: picture(patient, patient % 3), ending="0.png"):
    for patient in patients:
        draw(patient).save(place(root, patient, ending))
    return root


def deepened(image, factor=16):
    return np.asarray(image).astype(np.uint16) * factor


def write_dicom(file, values, bits=12, photometric="MONOCHROME2", compression=None, **tags):
    dataset = Dataset()
    dataset.file_meta = FileMetaDataset()
    dataset.file_meta.TransferSyntaxUID = uid.ExplicitVRLittleEndian
    dataset.SOPClassUID = uid.DigitalXRayImageStorageForPresentation
    dataset.set_pixel_data(values, photometric, bits)
    dataset.update(tags)
    if compression:
        dataset.compress(compression)
    dataset.save_as(file, enforce_file_format=True)
    return file
