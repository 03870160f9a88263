import numpy as np
import pytest
from PIL import Image

from search_spaces.errors import InputError
from trainables.preprocessing import Preprocessing

RAMP = np.arange(256, dtype=np.uint8).reshape(16, 16)


def rotated_with_exif(file):
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.fromarray(np.rot90(RAMP)).save(file, exif=exif)


@pytest.mark.parametrize(
    "save",
    [
        *(
            lambda file, mode=mode: Image.fromarray(RAMP).convert(mode).save(file)
            for mode in ("RGB", "RGBA", "LA", "P")
        ),
        lambda file: Image.fromarray(RAMP.astype(np.uint16) * 257).save(file),
        lambda file: Image.fromarray(RAMP.astype(np.uint16) * 16).save(file),
        rotated_with_exif,
    ],
)
def test_an_image_reads_the_same_however_it_was_saved(save, tmp_path):
    save(tmp_path / "image.png")
    np.testing.assert_array_equal(Preprocessing(16, 1).read(tmp_path / "image.png")[..., 0], RAMP)


def test_a_crop_is_centred_or_a_box_and_must_fit(tmp_path):
    image = Image.fromarray(RAMP)
    np.testing.assert_array_equal(Preprocessing(8, 1, 8)(image)[..., 0], RAMP[4:12, 4:12])
    np.testing.assert_array_equal(Preprocessing(8, 1, (1, 2, 9, 10))(image)[..., 0], RAMP[2:10, 1:9])
    image.save(tmp_path / "small.png")
    with pytest.raises(InputError, match=r"small\.png.*224 does not fit in its 16x16"):
        Preprocessing(8, 1, 224).read(tmp_path / "small.png")
