"""This environment variable sets how torch takes main memory. Torch reads it when it is imported."""

HUGE_PAGES = "THP_MEM_ALLOC_ENABLE", "1"
"""Large tensors are mapped anew at every step. In small pages, that is a quarter of a full-size step on a CPU."""
