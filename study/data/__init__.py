"""The cohort: reading it, splitting it by patient and packing its images."""
