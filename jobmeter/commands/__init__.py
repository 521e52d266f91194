"""What each command does. `cli.py` imports these late, so that `--help` stays quick."""
