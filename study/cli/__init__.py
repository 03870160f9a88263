"""The `study` command: its arguments, what it prints, and the study file that it writes."""
