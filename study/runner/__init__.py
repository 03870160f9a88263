"""One run of a study: planning, resuming, driving the sweep, and testing the finalists."""
