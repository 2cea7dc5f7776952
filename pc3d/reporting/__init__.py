"""Results as people see them: printed summaries, the preview picture and the HTML report."""
