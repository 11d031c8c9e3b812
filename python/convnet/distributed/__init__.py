"""Training on several ranks: who started them, how they find each other, and starting them ourselves."""
