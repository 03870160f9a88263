"""Using a finished study's models: grading images, and making sequences."""
