"""The stages that find trunks in a dense cloud, and give each tree its trunk."""

from dataclasses import replace

from pc3d.canopy import Canopy
from pc3d.engine.stage import Job, TileStage
from pc3d.engine.tile import Tile
from pc3d.engine.tiling import TileCost
from pc3d.errors import UnsuitedError
from pc3d.methods import DEFAULT_METHOD
from pc3d.profile import format_significant
from pc3d.stages.normalisation import NormalisedCloud
from pc3d.stages.stems.assignment import describe_stems
from pc3d.stages.stems.search import SLICE_TOP, find_trunks
from pc3d.stages.stems.tops import place_tops
from pc3d.stages.terrain.ground import Terrain
from pc3d.stages.thinning import VoxelCloud

_SLICE_BYTES = 80  # for each point of a tile, while trunks are sought
_MIN_DENSITY = 5  # points per m2; a sparser cloud shows no trunks
_MIN_TRUNK_SHARE = 0.25  # of the trees; a trunk whose diameter was measured counts three times
_ADVICE = f"use --method {DEFAULT_METHOD}, which finds trees by their crowns"


class FindTrunks(TileStage):
    """Adds the trunks to the tile's `Canopy`."""

    timer = "trunks"

    def prepare(self, job: Job) -> None:
        self.skipped = not job.survey.profile.shows_crowns

    def cost(self) -> TileCost:
        return TileCost(bytes_per_point=_SLICE_BYTES)

    def process_tile(self, tile: Tile) -> None:
        canopy, normalised = tile.get(Canopy), tile.get(NormalisedCloud)
        is_low = normalised.may_be_tree & (normalised.points[:, 2] < SLICE_TOP + 1)
        is_low = is_low.take(tile.get(VoxelCloud).voxels.point_voxels)
        points = tile.points.xyz.compress(is_low, axis=0)
        is_laser = tile.profile.multiple_returns
        trunks = find_trunks(points, tile.get(Terrain).z, canopy.chm, tile.extent, is_laser)
        tile.put(replace(canopy, trunks=trunks))


class MeasureStems(TileStage):
    """Adds the position and the diameter of each tree's trunk to the tree table."""

    timer = "crowns"

    def prepare(self, job: Job) -> None:
        self.skipped = not job.survey.profile.shows_crowns

    def process_tile(self, tile: Tile) -> None:
        tile.trees |= describe_stems(tile, grown=False)

    def finish(self, job: Job) -> None:
        if self.skipped:
            return
        stems, diameters = job.merged.valid_rows("stem_x"), job.merged.valid_rows("dbh_cm")
        job.record["counts"] |= {"stems_seen": stems, "diameters_measured": diameters}
        if job.merged.tree_count and not stems:
            job.notes.append(
                "No trunk is seen. Trunks show only in a dense drone, leaf-off or mobile scan."
            )


class MeasureGrownStems(MeasureStems):
    """Measures trees that a method grew from their trunks, and refuses a cloud with few trunks."""

    def check(self, job: Job) -> None:
        profile = job.survey.profile
        if profile.area and profile.density < _MIN_DENSITY:
            density = format_significant(profile.density, 2)
            raise UnsuitedError(
                f"{job.name}: at {density} points/m2 the cloud shows no trunks; {_ADVICE}"
            )

    def process_tile(self, tile: Tile) -> None:
        tile.trees |= describe_stems(tile, grown=True) | place_tops(tile)

    def merge(self, job: Job) -> None:
        stems, trees = job.merged.valid_rows("stem_x"), job.merged.tree_count
        if max(stems, 3 * job.merged.valid_rows("dbh_cm")) < _MIN_TRUNK_SHARE * trees:
            trunks = f"only {stems:,}" if stems else "none"
            raise UnsuitedError(
                f"{job.name}: the cloud shows trunks for {trunks} of {trees:,} trees; {_ADVICE}"
            )

    def finish(self, job: Job) -> None:
        super().finish(job)
        if job.merged.valid_rows("stem_x") < job.merged.tree_count / 2:
            job.notes.append(
                "Most trunks are hidden, so those trees start from their crowns. "
                "--method learned --measure-stems may do better."
            )
