"""Choosing the models for a survey and its imagery, or refusing those that do not fit."""

import os
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from pc3d.engine.runners import Runner
from pc3d.engine.survey import Survey
from pc3d.errors import OptionError, Pc3dError
from pc3d.io import models
from pc3d.io.frame import Frame
from pc3d.jobs.options import GroundOptions, SegmentOptions
from pc3d.stages.allometry.equations import parse_allometries
from pc3d.stages.classification.annotator import Models, TreeAnnotator, no_columns
from pc3d.stages.classification.classifier import HEALTH, SPECIES, Classifier
from pc3d.stages.classification.samples import INTENSITY, SHAPE
from pc3d.stages.imagery.source import Imagery, ImagerySource, fit_ortho, look_at_cloud, open_ortho
from pc3d.stages.model_cache import prepared
from pc3d.vision import proposals
from pc3d.vision.picture import CELL, cell_for_cloud

if TYPE_CHECKING:
    from pc3d.stages.classification.mask_classifier import MaskClassifier

_TREE = 40  # m2, roughly
_LEAN = 1.5  # metres
_COARSEST = 0.2  # metres a pixel, for drawing crowns


@dataclass(frozen=True)
class Looked:
    sights: ImagerySource = field(default_factory=ImagerySource)
    interpreter: TreeAnnotator | None = None
    about: dict[str, Any] | None = None  # for run.json
    notes: list[str] = field(default_factory=list)


def named_models(options: GroundOptions) -> Models:
    """Those that the user names, loaded, so that a fault shows at once."""
    if not isinstance(options, SegmentOptions):
        return Models()
    given = options.crowns, options.health, options.species
    named = Models(*(None if one in (None, "auto", "none") else one for one in given))
    for kind, classifier in prepared(named).classifiers.items():
        if classifier.pictures > 1 and len(options.orthos) not in (0, classifier.pictures):
            raise Pc3dError(
                f"{classifier.name}: this {kind} model learned from {classifier.pictures} "
                "orthophotos; give as many with --ortho, in the same order"
            )
    species = prepared(named).classifiers.get(SPECIES)
    for name in filter(None, parse_allometries(str(options.allometry)) or ()):
        if not species or name not in species.card["classes"]:
            known = f"it has {', '.join(species.card['classes'])}" if species else "give --species"
            raise OptionError(
                f"--allometry names {name}, which is no class of the species model; {known}"
            )
    for path in options.orthos:
        open_ortho(path, Frame(), options)
    return named


def columns_without_points(options: GroundOptions) -> dict[str, np.ndarray]:
    if not isinstance(options, SegmentOptions):
        return {}
    health = bool(options.orthos) if options.health == "auto" else options.health != "none"
    return no_columns(len(options.orthos), options.species not in (None, "none"), health)


def needs_intensity(options: GroundOptions, named: Models) -> bool:
    species = prepared(named).classifiers.get(SPECIES)
    return bool(species and INTENSITY in species.inputs) or bool(getattr(options, "chips", None))


def look(options: GroundOptions, named: Models, survey: Survey, runner: Runner) -> Looked:
    if not isinstance(options, SegmentOptions) or not survey.profile.area:
        return Looked()
    orthos = [open_ortho(path, survey.frame, options) for path in options.orthos]
    coloured = not orthos and any(one.colour_bits for one in survey.files.values())
    coloured &= survey.profile.shows_crowns
    if not (orthos or coloured or named != Models() or options.chips):
        return Looked()
    spacing = survey.profile.spacing
    notes: list[str] = []
    shifts = [*options.ortho_offsets, *[None] * len(orthos)][: len(orthos)]
    found = [
        fit_ortho(path, one, shift, survey, runner)
        for path, one, shift in zip(options.orthos, orthos, shifts, strict=True)
    ]
    if survey.store.has_extras:
        own = look_at_cloud(survey, coloured, runner)
        found += [own] * coloured
    finest = min((one.pixel for one in found), default=1)
    masks = [one for one in prepared(named).classifiers.values() if not isinstance(one, Classifier)]
    is_fine = finest < (0.16 if masks else 0.08)  # a mask model resamples the picture once more
    cell = CELL / 2 if is_fine and (named.health or named.species or options.chips) else CELL
    sights = ImagerySource(tuple(one.ortho for one in found if one.ortho), None, cell)
    if coloured:
        sights = ImagerySource((), spacing, cell_for_cloud(spacing))

    chosen = _choose_models(options, named, found, survey, notes)
    species, levels = prepared(named).classifiers.get(SPECIES), None
    if isinstance(species, Classifier) and INTENSITY in species.inputs:
        levels = species.levels_for(own.levels, survey.profile.area / _TREE)
        if not levels:
            notes.append(f"{species.name} learned from intensity too; here it does without.")
    portable = Models(
        *(
            one and models.portable_name(one)
            for one in (chosen.crowns, chosen.health, chosen.species)
        )
    )
    sunlit = tuple(one.sunlit for one in found)
    # So small a shift is the lean of the trees, not a fault of the photo: outlines stay true to it.
    east, north = sights.orthos[0].shift if sights.orthos and not options.ortho_offsets else (0, 0)
    lean = (-east, -north) if np.hypot(east, north) < _LEAN else (0, 0)
    ranks, blind = tuple(levels) if levels else None, bool(species and not _can_see(species, found))
    pixel = found[0].pixel if found else 0
    interpreter = TreeAnnotator(portable, sunlit, ranks, bool(options.chips), lean, blind, pixel)
    notes += [note for one in masks for note in one.notes_on(found[0].name, pixel)]
    about = {
        "pictures": [one.about for one in found],
        "cell_m": sights.cell if found else None,
        **{
            kind: (one := getattr(chosen, kind)) and os.fspath(one)
            for kind in (proposals.KIND, HEALTH, SPECIES)
        },
    }
    return Looked(sights, interpreter, about, [note for one in found for note in one.notes] + notes)


def _can_see(classifier: "Classifier | MaskClassifier", found: list[Imagery]) -> bool:
    return len(found) >= max(classifier.pictures, 1) and classifier.knows(found[0].pixel)


def _choose_models(
    options: SegmentOptions, named: Models, found: list[Imagery], survey: Survey, notes: list[str]
) -> Models:
    """Refuse those that lack what they need, and add the shipped ones where they fit."""
    first = found[0] if found else None
    needed = "needs imagery: give --ortho, or a cloud with colour"
    for kind, classifier in prepared(named).classifiers.items():
        if not classifier.pictures or _can_see(classifier, found):
            continue
        if first and SHAPE not in classifier.inputs and not classifier.knows(first.pixel):
            raise Pc3dError(
                f"{classifier.name}: it learned from pixels of {classifier.card['pixel_m']:g} m, "
                f"and those of {first.name} are {first.pixel:.2f} m"
            )
        if SHAPE not in classifier.inputs:
            raise Pc3dError(f"{classifier.name}: this {kind} model {needed}")
        fine = f" of {pixel:g} m pixels" if (pixel := classifier.card["pixel_m"]) else ""
        notes.append(
            f"{classifier.name} judges by the points alone here; it also takes --ortho{fine}."
        )
    if named.crowns and not (first and first.ortho and survey.profile.canopy_cell <= 4):
        raise Pc3dError(f"{named.crowns}: this model needs an orthophoto: give --ortho")
    if not first:
        return named
    if options.health == "auto":
        if first.pixel <= 2.1 * models.open_model(HEALTH, HEALTH).card["pixel_m"]:
            named = replace(named, health=HEALTH)
        elif first.ortho:
            notes.append(f"Pixels of {first.pixel:.2f} m are too coarse to show health.")
    if options.crowns == "auto" and first.measures and survey.profile.shows_crowns:
        card = models.open_model(proposals.KIND, proposals.KIND).card
        if first.pixel <= _COARSEST and proposals.matches_signature(card, first.measures):
            return replace(named, crowns=proposals.KIND)
        notes.append(
            "The orthophoto is unlike those that the crown model learned from, so crowns are from "
            "the points alone; `pc3d train crowns` learns yours."
        )
    return named
