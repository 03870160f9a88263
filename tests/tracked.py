"""Checks of what a tracker really holds, which no wording of a warning can satisfy."""


def assert_recorded(result, uri):
    """The tracker has one ended run for each of the study's configurations and folds, its answer and its models."""
    import mlflow

    client = mlflow.MlflowClient(uri, uri)
    experiment = client.get_experiment_by_name(result.settings.tracking.experiment or result.name)
    found = client.search_runs([experiment.experiment_id], f"tags.`study.id` = '{result.record.id}'")
    runs = {run.data.tags["study.place"]: run for run in found}
    assert len(runs) == len(found) and "RUNNING" not in {run.info.status for run in found}
    top = str(result.record.revision)
    objective = result.settings.objective
    for configuration in result.configurations:
        assert runs[f"{top}/{configuration.number}"].data.tags["study.state"] == configuration.state
        for fold, scores in configuration.scores.items():
            assert runs[f"{top}/{configuration.number}/{fold}"].data.metrics[f"fold_{objective}"] == scores[objective]
    best = result.best()
    assert runs[top].info.status == "FINISHED"
    assert runs[top].data.metrics[f"winner_test_{objective}"] == best.test[objective]["mean"]
    for name, places in [("regressor", best.finalist.regressors), ("generator", best.finalist.generators)]:
        if any(places):
            version = client.get_model_version_by_alias(f"{result.name}-{name}", "best")
            assert version.run_id == runs[top].info.run_id
