"""Typed settings, the search-space grammar and the preset study files."""
