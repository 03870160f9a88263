import pytest

from tests.cohorts import write_cohort
from tests.study.data.test_cohort import PATTERN, content


@pytest.fixture
def written(tmp_path):
    return write_cohort(tmp_path / "images", patients=12)


@pytest.fixture
def clean(written, tmp_path):
    return content(tmp_path / "images", patient_pattern=PATTERN)
