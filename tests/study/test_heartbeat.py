"""What is repeated in a thread outlives a fault."""

from pathlib import Path

from botocore.exceptions import EndpointConnectionError

from study.workspace import locks
from tests.processes import until


def test_a_lease_goes_on_beating_after_a_connection_error_and_its_release_may_fail_too(tmp_path, monkeypatch):
    write, attempts = Path.write_bytes, []

    def unreliable(file, content):
        attempts.append(content)
        if len(attempts) == 1 or content == locks.RELEASED:
            raise EndpointConnectionError(endpoint_url="the bucket")
        return write(file, content)

    monkeypatch.setattr(locks, "BEAT_SECONDS", 0.01)
    monkeypatch.setattr(Path, "write_bytes", unreliable)
    with locks.Lock(tmp_path, "test").held():
        until(lambda: len(attempts) > 2, 30)
    assert attempts[-1] == locks.RELEASED
    assert (tmp_path / "test.leases/1").read_bytes() == attempts[-2]


def test_any_repeated_action_is_called_again_after_it_has_failed():
    divisors, quotients = iter(range(10**6)), []
    with locks.repeating(lambda: quotients.append(1 / next(divisors)), 0.01):
        until(lambda: quotients, 30)
    assert quotients[0] == 1
