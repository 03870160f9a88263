"""The regressor's settings that are about synthetic images."""

RANKING_SETTINGS = frozenset({"listnet_weight", "lists"})
"""Only a regressor that ranks sequences reads these, so a baseline and a judge do without them."""
