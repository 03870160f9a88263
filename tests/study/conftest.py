import pytest

import study


@pytest.fixture(scope="session")
def smoke(warm_ray, tmp_path_factory):
    """The smoke preset, finished. Tests may add other studies to its workspace."""
    return study.run("smoke", tmp_path_factory.mktemp("workspace"), quiet=True)
