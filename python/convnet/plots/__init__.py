"""The pictures of `convnet show`. Each function draws on a matplotlib figure."""
