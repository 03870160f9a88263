"""Ordinal diffusion (Kurt, Caglar and Temizel, 2025)."""
