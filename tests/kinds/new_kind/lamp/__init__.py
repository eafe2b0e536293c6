"""A kind that the product knows nothing of."""
