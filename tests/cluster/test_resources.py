import pytest

from cluster.resources import Allocation, Node, Provision
from search_spaces.errors import InputError
from search_spaces.resources import Resources
from search_spaces.stage_kinds import STAGE_KINDS
from search_spaces.study_file import load_settings

CARDS = [Node(0, 0), Node(16, 2), Node(16, 2)]


@pytest.mark.parametrize(
    ("nodes", "wanted", "gpus", "slots"),
    [
        ([Node(8, 0)], {}, 0, 8),
        ([Node(8, 0)], {"workers": 2, "cpus": 3}, 0, 2),
        ([Node(2, 0), Node(2, 0)], {"cpus": 3}, 0, 0),
        (CARDS, {}, 1, 4),
        (CARDS, {"gpus": 0.4}, 0.4, 8),
        (CARDS, {"gpus": 0.1, "cpus": 4}, 0.1, 8),
        (CARDS, {"gpus": 0}, 0, 32),
        (CARDS, {"gpus": 1, "stages": {"csgan": {"gpus": 0.25}, "regressor": {"gpus": 0.5}}}, 0.25, 16),
    ],
)
def test_what_fits(nodes, wanted, gpus, slots):
    allocation = Provision(Resources(**wanted), 5, any(node.gpus for node in nodes)).allocation("csgan", True, 8, nodes)
    assert (allocation.gpus, allocation.slots(nodes)) == (gpus, slots)


@pytest.mark.parametrize(("cards", "workers"), [(0, 1), (8, 1), (16, 2), (19, 2), (64, 8), (640, 8)])
def test_auto_workers_divide_the_batch_and_leave_room_for_every_fold(cards, workers):
    provision = Provision(Resources(workers="auto"), 5, True)
    assert provision.allocation("csgan", True, 8, [Node(4, 1)] * cards).workers == workers
    assert provision.allocation("regressor", True, 32, [Node(4, 1)] * cards) == Allocation(1, 1, 1)


def test_every_kind_of_stage_that_ray_runs_can_be_given_needs():
    assert set(Resources().by_kind()) >= {"csgan", "diffusion", *STAGE_KINDS}


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ("resources.stages.regresor.gpus=0.5", "Did you mean 'regressor'"),
        ("resources.stages.regressor.workers=2", "Only csgan and diffusion"),
        ("resources.workers=many", "neither auto nor"),
    ],
)
def test_needs_that_make_no_sense_are_refused(setting, message):
    with pytest.raises(InputError, match=message):
        load_settings("smoke", [setting])
