"""The record that people browse in MLflow, which is written from a study's own records."""
