"""What a study found, read from its workspace."""
