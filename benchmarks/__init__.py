"""Measurements of speed, memory and quality. docs/performance.md gives the method and the latest figures."""
