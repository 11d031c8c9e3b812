"""Runs from flags or keywords: all that `convnet train` and `convnet.train` share."""
