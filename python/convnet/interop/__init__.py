"""Weights from other frameworks, and models for them."""
