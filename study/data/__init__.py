"""Read the cohort, split it by patient and pack its images."""
