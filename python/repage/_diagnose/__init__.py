"""Saying what holds the memory: the note on an error, `--summary`, `--report` and `repage explain`."""
