import pytest

from cluster.resources import Allocation
from search_spaces.errors import InputError
from search_spaces.settings import Resources


@pytest.mark.parametrize(
    ("supply", "wanted", "gpus", "slots", "uses_train"),
    [
        ({"CPU": 8}, {}, 0, 8, False),
        ({"CPU": 8}, {"workers": 2, "cpus": 3}, 0, 2, True),
        ({"CPU": 32, "GPU": 4}, {}, 1, 4, True),
        ({"CPU": 32, "GPU": 4}, {"gpus": 0.4}, 0.4, 8, True),
        ({"CPU": 32, "GPU": 4}, {"gpus": 0}, 0, 32, False),
    ],
)
def test_what_fits(supply, wanted, gpus, slots, uses_train):
    allocation = Allocation.within(supply, Resources(**wanted))
    assert (allocation.gpus, allocation.slots, allocation.uses_train) == (gpus, slots, uses_train)


def test_a_request_that_cannot_fit_gives_need_against_supply():
    with pytest.raises(InputError, match="4 workers need 4 CPUs and 4 GPUs, but Ray has 16 and 2"):
        Allocation.within({"CPU": 16, "GPU": 2}, Resources(workers=4))
