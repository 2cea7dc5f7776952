"""`train segmenter`: from labelled plots to a tested model."""

import hashlib
import tempfile
from pathlib import Path

from pc3d import progress
from pc3d.io.models import Model
from pc3d.learning.options import TrainOptions
from pc3d.learning.plots import Site, find_files, read_site
from pc3d.learning.splits import describe_split, score_parts, split
from pc3d.methods.learned import Learned

_STEPS, _RATE = 600, 0.001
_REAL_SHARE = 0.5  # of the crops; the rest are simulated, so that the model does not forget
_SEEDS = 1_000_000  # of simulated plots, beyond any that a shipped model has seen


def fine_tune(base: Model, data: list[Path], options: TrainOptions, work: Path) -> Model:
    files = find_files(data)
    sites: list[Site] = []
    for cloud, reference in files:
        progress.report("Reading plots", len(sites) / len(files))
        with progress.muted():
            sites.append(read_site(cloud, reference, options))
    how, taught, tested = split(sites, options.seed)
    from pc3d.learning import loop, segmenter

    steps, device = options.steps or _STEPS, loop.choose_device(options.device)
    plots = [part.plot() for part in taught]
    identity = hashlib.sha256(b"".join(base.graphs.values()))
    for plot in plots:
        identity.update(plot.points.tobytes() + plot.labels.tobytes())
    count = min(300, 10 + steps // 2)
    simulated = segmenter.simulate_plots(range(_SEEDS, _SEEDS + count + 60))
    network = segmenter.load(base)
    schedule = loop.Schedule(steps, segmenter.BATCH, _RATE, options.seed)
    groups = (_REAL_SHARE, plots), (1 - _REAL_SHARE, simulated[:count])
    segmenter.fit(network, groups, schedule, work / "segmenter", identity.hexdigest(), device)

    progress.report("Testing", 0)
    about = {
        "started_from": Path(options.model).name,
        "credits": base.card.get("credits", []),
        "training": {"steps": steps, "seed": options.seed, "device": device},
        "split": describe_split(how, taught, tested),
    }
    model = segmenter.package(network, simulated[count:], about)
    with tempfile.TemporaryDirectory() as folder:
        model.save(Path(folder))
        for name, method in ("test", Learned(folder)), ("test_before", Learned(options.model)):
            scores = score_parts(tested, options, lambda _, method=method: {"method": method})  # type: ignore[misc]
            model.card[name] = {kind: one.as_json() for kind, one in scores.items()}
    return model
