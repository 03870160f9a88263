import pytest

import study


@pytest.fixture(scope="session")
def smoke(warm_ray, tmp_path_factory):
    """The smoke preset, finished. Tests may add other studies to its workspace.

    It is not raced, since whether its last trial would be pruned depends on the order in which folds end.
    """
    return study.run("smoke", tmp_path_factory.mktemp("workspace"), {"search.race": False}, quiet=True)
