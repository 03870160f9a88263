"""Starting or joining Ray, what a stage asks of it, and the Ray Train launch."""
