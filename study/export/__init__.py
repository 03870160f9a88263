"""Stored models in MLflow's format and in diffusers' layout."""
