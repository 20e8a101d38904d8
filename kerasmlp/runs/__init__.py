"""The run folder: its files, its checkpoints, and earlier formats."""
