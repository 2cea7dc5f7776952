"""The folder of `--chips`: the files that the tiles left, under their trees' ids."""

import json
import re
import shutil
from contextlib import AbstractContextManager, nullcontext

from pc3d.engine.merge import Joined
from pc3d.engine.tiles import chips_of
from pc3d.io.folder import Staging, result_folder
from pc3d.io.inputs import Input
from pc3d.jobs.options import GroundOptions, SegmentOptions

LISTING = "chips.json"


def chip_folder(
    options: GroundOptions, inputs: list[Input], overwrite: bool
) -> AbstractContextManager[Staging | None]:
    if not isinstance(options, SegmentOptions) or options.chips is None:
        return nullcontext()
    read = [one.path for one in inputs]
    return result_folder(options.chips, ["1.laz"], options.overwrite or overwrite, read, LISTING)


def collect_chips(joined: Joined, staging: Staging) -> None:
    for tile in joined.tiles:
        ids = joined.own_ids(tile)
        for path in sorted(chips_of(tile.path).glob("*")):
            name = re.sub(r"^\d+", lambda number, ids=ids: str(ids[int(number[0])]), path.name)  # type: ignore[misc]
            shutil.copyfile(path, staging.path_for(name))
    listing = json.dumps({"files": sorted(staging.files)}, indent=0)
    staging.path_for(LISTING).write_text(listing + "\n", encoding="utf-8")
