"""Refusing what would give wrong results, and saying what the user should know of the rest."""

import numpy as np

from pc3d.errors import Pc3dError
from pc3d.io.mosaic import describe_box
from pc3d.pipeline import Plan
from pc3d.profile import SPARSEST, Profile, plain
from pc3d.settings import GroundOptions
from pc3d.survey.join import Joined
from pc3d.survey.scan import Survey
from pc3d.survey.store import CLASSED, COLUMN, ROW
from pc3d.terrain.classes import KEPT, NOISE, OTHER
from pc3d.terrain.noise import TALLEST
from pc3d.voxels import BLOCK

WIDEST = 200_000  # metres from one side of a cloud to the other

_TOO_TALL = 65  # metres; a canopy this high is far likelier to be 65 feet


def choose_ground(profile: Profile) -> str:
    return "none" if profile.normalised else "keep" if profile.ground_class else "csf"


def check_survey(name: str, survey: Survey, options: GroundOptions) -> None:
    runs = survey.store.runs
    if not len(runs):
        return
    if (width := np.ptp(runs[:, [COLUMN, ROW]], axis=0).max() * BLOCK) > WIDEST:
        raise Pc3dError(
            f"{name}: it spans {width / 1000:,.0f} km; the limit is {WIDEST // 1000} km. "
            "If it should be smaller, the file is damaged"
        )
    if options.ground == "keep" and not runs[:, CLASSED].any():
        raise Pc3dError(f"{name}: --ground keep needs points of class 2, and there are none")


def check_heights(name: str, survey: Survey, options: GroundOptions, joined: Joined) -> None:
    """Heights that no forest has mean wrong units or a wrong terrain."""
    heights = joined.heights[_sample(joined)]
    if not survey.profile.area:
        return
    known = heights[~np.isnan(heights)]
    if options.dtm is not None and not len(known):
        from pc3d.io.rasters import bounds_of

        cloud = *survey.tally.low[:2], *survey.tally.high[:2]
        raise Pc3dError(
            f"{options.dtm}: it covers {describe_box(bounds_of(options.dtm))}, "
            f"and has no data under the cloud, which covers {describe_box(cloud)}"
        )
    if not len(known):
        return
    low, middle = np.percentile(known, [2, 50])
    if options.dtm is not None and (middle < -2 or low > 45):
        side = "below" if middle < 0 else "above"
        raise Pc3dError(
            f"{options.dtm}: the cloud lies {abs(middle):.0f} m {side} "
            "this terrain; they must have the same vertical datum and unit"
        )
    if options.ground == "none" and (middle < -2 or low > TALLEST / 2):
        raise Pc3dError(
            f"{name}: --ground none needs heights above ground, but Z is near {middle:.0f}"
        )
    wood = heights[(heights > 2) & (joined.classes[_sample(joined)] == OTHER)]
    if survey.frame.crs is None and options.units == "auto" and len(wood) > 100:
        top = np.percentile(wood, 98)
        if top > _TOO_TALL:
            raise Pc3dError(
                f"{name}: it has no coordinate system, and a canopy {top:.0f} high looks like "
                "feet; convert it to metres first (or pass --units m if they are metres after all)"
            )


def notes_on_input(survey: Survey, wants_trees: bool) -> list[str]:
    profile, notes = survey.profile, []
    if not profile.area:
        return [
            "The cloud has no usable points." if len(survey.classes) else "The cloud has no points."
        ]
    if survey.frame.crs is None and not survey.objection:
        notes.append("No coordinate system is known, so units are taken as metres; --crs sets one.")
    if survey.strays:
        notes.append(f"Points far from all the rest are taken for noise: {survey.strays:,}.")
    if wants_trees and not profile.shows_crowns and not survey.objection:
        notes.append(
            f"At {plain(profile.density, 2)} points/m2 the cloud is too sparse to show crowns "
            f"(they need {SPARSEST:g}), so no trees are listed."
        )
    return notes


def notes_on_result(plan: Plan, joined: Joined) -> list[str]:
    return _on_terrain(plan, joined) + _on_trees(plan, joined)


def _on_terrain(plan: Plan, joined: Joined) -> list[str]:
    sample = _sample(joined)
    heights = joined.heights[sample]
    notes: list[str] = []
    known = heights[~np.isnan(heights)]
    if not len(known):
        return notes
    cause = "the terrain model for gaps and its datum" if plan.ground == "dtm" else "the result"
    if (noise := np.mean(joined.classes[sample] == NOISE)) > 0.02:
        notes.append(
            f"{noise:.0%} of the points were taken for noise, which is a lot: check {cause}."
        )
    # Laser pulses reach the ground here and there.
    lowest = np.percentile(known, 0.5)
    if plan.ground == "dtm" and plan.profile.multiple_returns and lowest > 1:
        notes.append(
            f"Hardly a point is within {lowest:.1f} m of the terrain model: check its datum."
        )
    return notes


def _on_trees(plan: Plan, joined: Joined) -> list[str]:
    heights, advice = joined.trees["height_m"], "pass a terrain model with --dtm"
    if blank := np.isnan(heights).sum():
        return [
            f"{blank:,} of {len(heights):,} trees have no height, because no ground was seen near "
            f"them; {advice}{' that covers them' * (plan.ground == 'dtm')}."
        ]
    sample = _sample(joined)
    unknown = np.isnan(joined.heights[sample]) & (joined.classes[sample] != KEPT)
    if plan.profile.area and unknown.mean() > 0.01:
        return [f"No ground was seen near {unknown.mean():.0%} of the points; {advice}."]
    if plan.method and not len(heights):
        return [f"Nothing that looks like a tree stands {plan.min_height:g} m above the ground."]
    return []


def _sample(joined: Joined) -> slice:
    return np.s_[:: len(joined.heights) // 100_000 + 1]
