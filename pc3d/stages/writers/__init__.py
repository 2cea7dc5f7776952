"""The stages that write a job's results to files, or keep them for a Python caller."""
