"""Sets a provider's bill beside the books."""
