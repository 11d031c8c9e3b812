"""Reads labelled images in the forms that they come in. `convnet.open_data` is the way in."""
