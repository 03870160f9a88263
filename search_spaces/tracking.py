"""The settings of MLflow's record."""

from search_spaces.section import Section


class Tracking(Section):
    """Where MLflow keeps its record."""

    enabled: bool = True
    """Without tracking, MLflow is neither used nor needed. The workspace still holds every result."""
    uri: str | None = None
    """Unset: `MLFLOW_TRACKING_URI`, or else `mlflow.db` in the workspace."""
    experiment: str | None = None
    """Unset: the study's name."""
    derived_pictures: bool = False
    """Also send the pictures of a generator that edits real images, which show those slightly changed."""
