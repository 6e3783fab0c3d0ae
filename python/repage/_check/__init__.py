"""`repage check`. The checks themselves are in `checks`, and run in a worker process."""
