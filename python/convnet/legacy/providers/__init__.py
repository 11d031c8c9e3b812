"""Sources of numbered batches for the command line, as `--data-provider` names them."""
