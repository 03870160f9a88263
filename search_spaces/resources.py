"""What each kind of stage asks of the machines. Only `precision` enters a result's key."""

from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field, field_validator

from search_spaces.errors import did_you_mean
from search_spaces.registry import generator_names
from search_spaces.section import Positive, Section, Weight
from search_spaces.stage_kinds import STAGE_KINDS, trains_a_generator

MAX_WORKERS = 1024


def _counts_workers(value: Any) -> Any:
    if value != "auto" and not (str(value).isdecimal() and 1 <= int(value) <= MAX_WORKERS):
        raise ValueError(f"{value!r} is neither auto nor a whole number from 1 to {MAX_WORKERS}.")
    return value


Workers = Annotated[int | Literal["auto"], BeforeValidator(_counts_workers)]
Cores = Annotated[int, Field(ge=1)]
GpuShare = Annotated[Weight, Field(le=1)]


class Needs(Section):
    """One kind of stage's needs, where they differ from those in `resources`."""

    workers: Workers | None = None
    """For a generator's training only."""
    cpus: Cores | None = None
    """Cores for the stage, or for each of its workers."""
    gpus: GpuShare | None = None
    """Its share of a GPU. With 0.25, four run on one card and must fit in its memory together."""


class Resources(Section):
    """What a stage runs on."""

    executor: Literal["ray", "inline"] = "ray"
    """`inline` computes the same stages one by one in this process, for a debugger or a machine without Ray."""
    workers: Workers = 1
    """Ray Train workers for each generator. They share its batch. `auto` takes more on a larger cluster."""
    cpus: Cores = 1
    """Cores, and threads, for each stage or worker."""
    gpus: GpuShare | None = None
    """The share of a GPU for each stage or worker that runs a model. Unset: 1 if the cluster has any, else 0."""
    logical_gpus: bool = False
    """Lets stages compute on the CPU where Ray's GPUs have no card; for tests. Otherwise such a cluster is refused."""
    stages: dict[str, Needs] = Field(default_factory=dict)
    """Other needs for some kinds of stage, such as `{regressor: {gpus: 0.25}}`."""
    precision: Literal["auto", "fp32", "bf16", "fp16"] = "auto"
    """`auto` is bf16 where the hardware has it and it is faster; otherwise fp16 on a GPU and fp32 on a CPU."""
    checkpoint_seconds: Positive = 300
    """Time between a training's checkpoints."""
    address: str | None = None
    """A Ray cluster to join. Unset: `RAY_ADDRESS`, or else a private Ray on this machine."""
    cache: str | None = None
    """A folder on each node's own disk, for copies of packed images. Unset: the node's temporary folder."""

    @field_validator("stages", mode="before")
    @classmethod
    def _are_stages(cls, stages: Any) -> Any:
        generators = generator_names()
        kinds = [*generators, *STAGE_KINDS]
        for kind, needs in stages.items() if isinstance(stages, dict) else ():
            if kind not in kinds:
                raise ValueError(f"unknown stage {kind!r}. {did_you_mean(str(kind), kinds)}")
            if kind not in generators and isinstance(needs, dict) and needs.get("workers"):
                raise ValueError(f"{kind} runs in one process. Only {' and '.join(generators)} take workers.")
        return {} if stages is None else stages

    def by_kind(self) -> dict[str, Needs]:
        """Return the needs of every kind of stage."""
        return {kind: self.of(kind) for kind in (*generator_names(), *STAGE_KINDS)}

    def of(self, kind: str) -> Needs:
        """Return this kind's needs, with the general ones filled in."""
        general = {"workers": self.workers if trains_a_generator(kind) else 1, "cpus": self.cpus, "gpus": self.gpus}
        return Needs(**general | self.stages.get(kind, Needs()).model_dump(exclude_none=True))
