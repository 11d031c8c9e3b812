"""What every part of the package uses: argument checks, config files, checkpoints, devices and messages."""
