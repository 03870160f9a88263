"""The models and their training loops: arrays in, weights and images out. Nothing here knows Ray or MLflow."""
