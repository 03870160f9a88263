"""MLflow models from code. Each file is copied into its model, and may import only the packages that go with it."""
