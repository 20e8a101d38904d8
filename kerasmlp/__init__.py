"""Train dense networks fast."""
