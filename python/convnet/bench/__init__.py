"""The benchmarks of `convnet bench`. Each checks an answer before it times it, and yields one row at a time."""
