"""Metrics, statistics and figures: arrays and tables in. Nothing here knows Ray or MLflow."""
