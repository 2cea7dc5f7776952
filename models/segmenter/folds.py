"""The three folds of whole sites by which the segmenter is tested."""

import re
from pathlib import Path

FOLDS = {
    "A": ("ABBY", "BLAN", "HARV", "OSBS", "ONAQ", "LPine1", "LPine3"),
    "B": ("CLBJ", "MLBS", "NIWO", "TALL", "LPine5", "SMaple"),
    "C": ("BONA", "LENO", "SCBI", "SJER", "TEAK", "LPine7", "TAspen"),
}


def site_of(cloud: Path) -> str:
    """Return the site that a cloud's file name starts with."""
    return re.split("[-_]", cloud.stem)[0]


def fold_of(cloud: Path) -> str | None:
    """Return the fold that holds a cloud's site, or None if the site is in no fold."""
    return next((fold for fold, sites in FOLDS.items() if site_of(cloud) in sites), None)
