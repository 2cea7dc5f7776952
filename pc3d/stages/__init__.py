"""The steps that a job can list, with the algorithms behind each step."""
