"""Makes the batches of the `image` provider."""
