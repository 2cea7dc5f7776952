"""The HTML report: one file that needs no network. Start at `job.py`."""
