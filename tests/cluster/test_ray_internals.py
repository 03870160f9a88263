from pathlib import Path

import ray

from cluster import ray_internals


def test_every_private_interface_of_ray_that_is_relied_on_still_exists(warm_ray):
    found = {name: getattr(ray_internals, name) for name in ray_internals.INTERFACES}
    members = [(name, member) for name, listed in ray_internals.MEMBERS.items() for member in listed]
    assert [(name, member) for name, member in members if not hasattr(found[name], member)] == []
    assert hasattr(found["global_worker"].gcs_client, "get_cluster_status")
    assert ray_internals.HEAD_NODE in ray.cluster_resources()


def test_no_other_module_names_one():
    root = Path(ray_internals.__file__).parents[1]
    sources = [file for package in ("cluster", "study") for file in (root / package).rglob("*.py")]
    marks = ("ray._", "._internal", "__internal", "ray.autoscaler", "ray.core", "_TorchBackend")
    assert [file.name for file in sources if any(mark in file.read_text() for mark in marks)] == ["ray_internals.py"]
