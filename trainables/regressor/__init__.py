"""The severity regressor: MSE on real images, ListNet on sequences."""
