"""The options that say where and in what pieces a job runs."""

from dataclasses import KW_ONLY, dataclass
from typing import Literal

from pc3d.io.options import InputOptions
from pc3d.memory import parse_size
from pc3d.options import OutputOptions, option

MACHINE_OPTIONS = "workers", "memory", "scheduler", "device"  # these do not change the result


@dataclass(frozen=True)
class EngineOptions(InputOptions, OutputOptions):
    """The options that the engine itself reads."""

    _: KW_ONLY
    device: Literal["auto", "cpu", "cuda"] = option(
        "auto",
        "The kind of processor for the heaviest steps. `auto` uses a GPU only for a job that is "
        "long enough to gain from the GPU.",
    )
    workers: int | None = option(
        None, "The number of threads. The default is one for each core.", within=(1, 1024)
    )
    memory: str | int | None = option(
        None,
        "The most memory that the job, or each Dask worker, may use, such as `4GB`. The default is "
        "half of the machine's memory, or 70% of a worker's limit.",
    )
    scheduler: str | None = option(
        None, "Run on a Dask cluster. Give the scheduler's address, or its scheduler file."
    )
    tile_size: float | None = option(
        None,
        "The side of the tiles that the work is cut into. The default follows the point density.",
        unit="m",
        within=(20, 4000),
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.memory is not None:
            parse_size(self.memory)
