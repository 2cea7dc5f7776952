"""The `inspect` job: trunk defects in photos and videos."""
