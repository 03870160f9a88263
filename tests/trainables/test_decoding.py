"""Files as hospitals and scanners write them give the picture, or a refusal."""

import subprocess
import sys
from pathlib import Path

import imagecodecs
import numpy as np
import pydicom
import pytest
from PIL import Image

from search_spaces.errors import InputError
from tests.drawn import deepened, picture, write_dicom
from trainables.preprocessing import Preprocessing

PICTURE = np.asarray(picture(0, 1))
DEEP = deepened(PICTURE)
SAMPLES = Path(pydicom.__file__).parent / "data/test_files"


def read(file, value_range=(0, 4096), size=64, channels=1):
    return Preprocessing(size, channels, None, "pad", value_range, False).read(file).squeeze().astype(int)


def with_one(values, value):
    changed = values.copy()
    changed[0, 0] = value
    return changed


def white_is_zero(file):
    Image.fromarray(~DEEP).save(file, "TIFF")
    black_is_zero = b"\x06\x01\x03\x00\x01\x00\x00\x00\x01\x00"
    file.write_bytes(file.read_bytes().replace(black_is_zero, black_is_zero[:-2] + b"\0\0"))


WINDOW = {"WindowCenter": 2048, "WindowWidth": 4096}
RGB = np.stack([DEEP] * 3, axis=-1)
FORMS = {
    "hot pixel": lambda file: Image.fromarray(with_one(DEEP, 65535)).save(file, "PNG"),
    "nan": lambda file: Image.fromarray(with_one(DEEP.astype(np.float32), np.nan)).save(file, "TIFF"),
    "white is zero": white_is_zero,
    "48-bit png": lambda file: file.write_bytes(imagecodecs.png_encode(RGB)),
    "48-bit tiff": lambda file: file.write_bytes(imagecodecs.tiff_encode(RGB, photometric="rgb")),
    "stored bits": lambda file: write_dicom(file, DEEP),
    "10 stored bits": lambda file: write_dicom(file, DEEP // 4, 10),
    "12 bits called 16": lambda file: write_dicom(file, DEEP, 16),
    "signed": lambda file: write_dicom(file, DEEP.astype(np.int16) - 2048),
    "monochrome1": lambda file: write_dicom(file, 4095 - DEEP, photometric="MONOCHROME1"),
    "windowed monochrome1": lambda file: write_dicom(file, 4095 - DEEP, 16, "MONOCHROME1", **WINDOW),
    "narrow window": lambda file: write_dicom(file, DEEP // 8 + 1000, WindowCenter=[1256, 9], WindowWidth=[512, 9]),
    "rescaled": lambda file: write_dicom(file, DEEP // 2 + 500, 16, RescaleSlope=2, RescaleIntercept=-1000, **WINDOW),
    "run lengths": lambda file: write_dicom(file, DEEP, compression=pydicom.uid.RLELossless),
}


@pytest.mark.parametrize("value_range", [(0, 4096), "auto"])
@pytest.mark.parametrize("form", FORMS)
def test_a_deep_image_gives_the_picture(form, value_range, tmp_path):
    FORMS[form](tmp_path / "image")
    assert np.abs(read(tmp_path / "image", value_range) - PICTURE).ravel()[1:].max() <= 1


def test_a_table_of_values_of_interest_is_applied(tmp_path):
    table = pydicom.Dataset()
    table.update({"LUTDescriptor": [256, 0, 12]})
    table.add_new("LUTData", "US", list(range(4095, -1, -16)))
    write_dicom(tmp_path / "a.dcm", PICTURE.astype(np.uint16), VOILUTSequence=[table])
    assert (read(tmp_path / "a.dcm") == 255 - PICTURE).all()


def test_a_fixed_range_keeps_brightness_and_stretch_does_not(tmp_path):
    Image.fromarray(DEEP // 2).save(tmp_path / "dim.png")
    assert (read(tmp_path / "dim.png") == PICTURE // 2).all()
    assert read(tmp_path / "dim.png", "stretch").max() == 255


@pytest.mark.parametrize("name", ["RLE", "bigendian", "implicit", "jp2klossless", "jpeg_ls_lossless"])
def test_lossless_compressions_give_the_uncompressed_pixels(name):
    plain = read(SAMPLES / "MR_small.dcm")
    assert (read(SAMPLES / f"MR_small_{name}.dcm") == plain).all() and plain.std() > 20


@pytest.mark.parametrize("name", ["jpeg_gdcm", "jpeg_dcmtk", "gdcm_KY", "jls_lossy_line", "rle_16bit"])
def test_colour_compressions_give_the_same_bars(name):
    plain, found = (read(SAMPLES / f"SC_rgb_{one}.dcm", size=100, channels=3) for one in ("rle", name))
    assert np.abs(found - plain).mean() < 3


def test_a_12_bit_jpeg_is_the_scan_that_jpeg_2000_holds():
    jpeg, other = (read(SAMPLES / name, size=128) for name in ("JPGExtended.dcm", "JPEG2000.dcm"))
    assert np.corrcoef(jpeg.ravel(), other.ravel())[0, 1] > 0.9


def test_a_palette_gives_colour():
    assert np.ptp(read(SAMPLES / "examples_palette.dcm", channels=3), axis=-1).max() > 30


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("rtdose.dcm", "volume or clip of 15 frames"),
        ("rtplan.dcm", "without an image"),
        ("MR_truncated.dcm", "decoded"),
    ],
)
def test_what_is_no_one_image_is_refused_by_name(name, message):
    with pytest.raises(InputError, match=f"{name}.*{message}"):
        read(SAMPLES / name)


@pytest.mark.parametrize("order", [1, -1])
def test_smaller_versions_are_no_frames_but_other_pictures_are(tmp_path, order):
    first, *others = [picture(0, 1), picture(0, 1).resize((32, 32)), picture(0, 1).resize((16, 16))][::order]
    first.save(tmp_path / "pyramid.tif", save_all=True, append_images=others)
    assert (read(tmp_path / "pyramid.tif") == PICTURE).all()
    picture(0).save(tmp_path / "two.tif", save_all=True, append_images=[picture(1, 0, (64, 64 + 16 * order))])
    with pytest.raises(InputError, match=r"2 frames.*data\.frames"):
        read(tmp_path / "two.tif")


@pytest.mark.parametrize(
    ("aspect", "lit", "bar"), [("pad", 16 * 32, 4 * 16), ("crop", 1024, 8 * 32), ("squeeze", 1024, 128)]
)
def test_an_oblong_image_is_padded_cropped_or_squeezed(aspect, lit, bar):
    pixels = np.full((32, 64), 100, np.uint8)
    pixels[:, 28:36] = 250
    square = Preprocessing(32, 1, aspect=aspect)(Image.fromarray(pixels))
    assert ((square > 0).sum(), (square > 175).sum()) == (lit, bar)


READ_WITH_LITTLE_MEMORY = """
import resource, sys
from pathlib import Path
from search_spaces.data import Data
from study.data.cohort import read_cohort
from study.data.packing import pack
resource.setrlimit(resource.RLIMIT_AS, (4 * 10**9,) * 2)
cohort = read_cohort(Data(path=sys.argv[1], one_image_per_patient=True, image_size=16))
pack(cohort.rows, cohort.preprocessing, Path(sys.argv[1], "packed.npy"))
"""


@pytest.mark.skipif(sys.platform != "linux", reason="needs a limit on the address space")
@pytest.mark.slow
def test_six_images_of_the_largest_size_are_read_in_4_gb(tmp_path):
    for index in range(6):
        (tmp_path / str(index % 2)).mkdir(exist_ok=True)
        values = np.full((8900, 8900), 1000 + index, np.uint16)
        (tmp_path / f"{index % 2}/{index}.png").write_bytes(imagecodecs.png_encode(values, level=1, filter=8))
    done = subprocess.run([sys.executable, "-c", READ_WITH_LITTLE_MEMORY, tmp_path], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert np.load(tmp_path / "packed.npy").shape == (6, 16, 16, 1)
