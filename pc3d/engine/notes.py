"""What the user should know of a result."""

from typing import Any

import numpy as np

from pc3d.engine.scheduling import Tiled
from pc3d.engine.survey import Survey
from pc3d.jobs.options import GroundOptions
from pc3d.point_classes import KEPT, NOISE
from pc3d.profile import MIN_DENSITY, format_significant
from pc3d.stages.terrain.external import GivenTerrain
from pc3d.tree_table import Columns

_NEAR_GROUND = 3  # metres; many canopy height models leave out what is under 2 m


def on_input(survey: Survey, wants_trees: bool) -> list[str]:
    profile, frame, notes = survey.profile, survey.frame, []
    if not profile.area:
        return ["The cloud has no usable points." if survey.count else "The cloud has no points."]
    if survey.objection:
        return []
    if frame.crs is None:
        notes.append(
            f"No coordinate system is known, so units are taken as {frame.xy.plural}; "
            "--crs sets one."
        )
    elif silent := [
        one.heading.given.name
        for one in survey.files.values()
        if one.heading.frame.crs is None and one.heading.count
    ]:
        which = silent[0] + f" and {len(silent) - 1} more" * (len(silent) > 1)
        notes.append(f"No coordinate system is named in {which}; that of the others is taken.")
    if survey.step and abs(survey.step.metres) > 0.3:
        notes.append(f"{survey.misfit}; heights may be off by as much.")
    if profile.normalised and (lowest := survey.bounds[0, 2] * frame.z.metres) > _NEAR_GROUND:
        notes.append(
            f"No value is below {lowest:.0f} m, so the values look like heights of a closed "
            "canopy. If they are elevations, pass a terrain model with --dtm."
        )
    if survey.strays:
        notes.append(f"Points far from all the rest are taken for noise: {survey.strays:,}.")
    if wants_trees and not profile.shows_crowns:
        notes.append(
            f"At {format_significant(profile.density, 2)} points/m2 the cloud is too sparse to show crowns "
            f"(they need {MIN_DENSITY:g}), so no trees are listed."
        )
    return notes


def on_terrain(options: GroundOptions, terrain: GivenTerrain | None, tiled: Tiled) -> list[str]:
    heights, classes = tiled.joined.sample
    notes: list[str] = []
    if np.isnan(heights).all():
        return notes
    if terrain and terrain.is_measured and terrain.offset:
        side = "above" if terrain.offset > 0 else "below"
        notes.append(
            f"Bare ground lies {abs(terrain.offset):.2f} m {side} the terrain model, "
            "as on another vertical datum; the model was shifted to meet it."
        )
    elif terrain and not terrain.is_measured and options.dtm_offset is None:
        notes.append(
            "No bare ground shows whether the terrain model is on the cloud's vertical datum. "
            "If it is not, heights are off by the difference; --dtm-offset corrects it."
        )
    if (noise := np.mean(classes == NOISE)) > 0.02:
        cause = "the terrain model for gaps and its datum" if terrain else "the result"
        notes.append(
            f"{noise:.0%} of the points were taken for noise, which is a lot: check {cause}."
        )
    return notes


def on_trees(tiled: Tiled) -> list[str]:
    plan, joined, advice = tiled.plan, tiled.joined, "pass a terrain model with --dtm"
    if joined.blank:
        return [
            f"{joined.blank:,} of {joined.count:,} trees have no height, because no ground was "
            f"seen near them; {advice}{' that covers them' * (plan.ground == 'dtm')}."
        ]
    heights, classes = joined.sample
    unknown = np.isnan(heights) & (classes != KEPT)
    if len(unknown) and unknown.mean() > 0.01:
        return [f"No ground was seen near {unknown.mean():.0%} of the points; {advice}."]
    if plan.method and not joined.count:
        return [f"Nothing that looks like a tree stands {plan.min_height:g} m above the ground."]
    return []


def on_trunks(tiled: Tiled) -> list[str]:
    joined, method = tiled.joined, tiled.plan.method
    if not (tiled.plan.measures_stems and method and joined.count):
        return []
    if not joined.stems:
        return ["No trunk is seen; that takes a dense drone, leaf-off or mobile scan."]
    if method.needs_trunks and joined.stems < joined.count / 2:
        return [
            "Most trunks are hidden, so those trees start from their crowns. "
            "--method learned --measure-stems may do better."
        ]
    return []


def on_plots(plots: Columns | None) -> list[str]:
    if plots is None:
        return []
    names = dict.fromkeys(plots["plot_id"][plots["scanned_ha"] < plots["area_ha"]])
    if not names:
        return []
    listed = ", ".join([*names][:5]) + ", ..." * (len(names) > 5)
    return [f"Plots that the result does not wholly cover, so see their scanned_ha: {listed}."]


def on_fit(fit: dict[str, Any] | None) -> list[str]:
    if not fit or fit["held_out_r2"] > 0.15:
        return []
    return [
        "The fitted diameters are hardly better than the stems' mean; check the stems' positions."
    ]
