"""What `run.json` says of a job."""

from dataclasses import asdict
from datetime import UTC, datetime
from typing import Any

import numpy as np

from pc3d import __version__
from pc3d.engine import notes
from pc3d.engine.scheduling import Tiled
from pc3d.engine.survey import Survey
from pc3d.io.inputs import Source, given_paths
from pc3d.jobs.options import GroundOptions, SegmentOptions
from pc3d.jobs.outputs import Written
from pc3d.progress import Clock
from pc3d.stages.imagery.model_selection import Looked
from pc3d.stages.terrain.external import GivenTerrain

FORMAT_VERSION = 1


def describe_survey(survey: Survey) -> dict[str, Any]:
    frame, colours = survey.frame, [one.colour_bits or 0 for one in survey.files.values()]
    return {
        "crs": frame.crs and frame.crs.name,
        "xy_unit": survey.xy_unit,
        "z_unit": frame.z.name,
        "worked_in": frame.local and frame.local.name,
        "min": survey.bounds[0].round(8).tolist(),
        "max": survey.bounds[1].round(8).tolist(),
        "colour_bits": max(colours) or None,
        **asdict(survey.profile),
        "area": round(survey.area, 1),
        "density": float(f"{survey.profile.density:.4g}") if survey.profile.area else 0.0,
    }


def describe_run(
    source: Source,
    options: GroundOptions,
    survey: Survey,
    terrain: GivenTerrain | None,
    looked: Looked,
    tiled: Tiled,
    written: Written,
    clock: Clock,
) -> dict[str, Any]:
    wants_trees, given = isinstance(options, SegmentOptions), [*map(str, given_paths(source))]
    failed, joined = [*survey.failed.values(), *tiled.failed], tiled.joined
    counts = {"points": survey.count, "ground_points": 0, "noise_points": 0, **written.counts}
    if wants_trees:
        counts |= {"trees": joined.count, "trees_without_height": joined.blank}
    if tiled.plan.measures_stems:
        counts |= {"stems_seen": joined.stems, "diameters_measured": joined.diameters}
    heights = np.concatenate([np.empty(0, np.float32), *written.heights])
    heights = heights[~np.isnan(heights)]
    devices = {one.about["device"] for one in joined.tiles}
    return {
        "format_version": FORMAT_VERSION,
        "pc3d_version": __version__,
        "command": "segment" if wants_trees else "ground",
        "date": datetime.now(UTC).isoformat(timespec="seconds"),
        "complete": not failed,
        "failed": failed,
        "input": given if len(given) > 1 else next(iter(given), None),
        "inputs": [
            {
                "file": one.heading.given.name if given else None,
                "points": one.heading.count,
                "output": written.points.get(number),
            }
            for number, one in survey.files.items()
        ],
        "settings": {
            **options.as_json(),
            "outputs": [*options.wanted],
            "ground": tiled.plan.ground,
            "dtm_offset": terrain and terrain.offset,
            "device": max(devices, default="cpu"),
            "workers": tiled.threads,
            "tile_size": tiled.cut.side,
            "tile_buffer": tiled.cut.buffer,
            "tiles": len(tiled.cut.cores),
            "chm_cell": survey.profile.canopy_cell,
            "dtm_cell": survey.profile.terrain_cell,
        },
        "detected": describe_survey(survey),
        "frame": survey.frame.as_json(),
        **(
            {"points_frame": own.as_json(), "shift_m": [*own.shift]}
            if (own := survey.read_in)
            else {}
        ),
        "counts": {name: int(count) for name, count in sorted(counts.items())},
        "resumed_tiles": tiled.resumed,
        "area_m2": tiled.scanned_m2 if tiled.is_limited or tiled.failed else survey.area,
        "height_m": {
            "median": round(float(np.median(heights)), 2),
            "max": round(float(heights.max()), 2),
        }
        if len(heights)
        else None,
        "imagery": looked.about,
        "labels": {kind: dict(one.most_common()) for kind, one in written.labels.items()},
        "allometry_fit": written.fit,
        "notes": [
            *notes.on_input(survey, wants_trees),
            *notes.on_terrain(options, terrain, tiled),
            *looked.notes,
            *notes.on_trees(tiled),
            *notes.on_trunks(tiled),
            *notes.on_fit(written.fit),
            *notes.on_plots(written.plots),
        ],
        "files": [],
        "seconds": {"total": round(clock.seconds.total(), 3), **_rounded(clock.seconds)},
        "tile_seconds": _rounded(joined.seconds),
    }


def _rounded(seconds: dict[str, Any]) -> dict[str, float]:
    return {stage: round(value, 3) for stage, value in seconds.items()}
