"""Which configuration and which fold to score next, and when to prune one."""
