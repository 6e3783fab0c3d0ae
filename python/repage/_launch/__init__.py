"""Switching Repage on for a job that does not import it: `repage run` and the variable REPAGE."""
