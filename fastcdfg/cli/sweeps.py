"""The commands that compare domains: sweep, demo and sources."""

import gc
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Argument, Option

import fastcdfg
from fastcdfg.cli import options
from fastcdfg.cli.deploy import demo_site
from fastcdfg.cli.tracks import demo_tracks
from fastcdfg.errors import InputError
from fastcdfg.support.skipping import fail_if_skipped, skipping_unreadable

if TYPE_CHECKING:
    from fastcdfg.sweeps.results import SweepResults

app = typer.Typer()

TERMINAL_ROWS = 48
_GC_THRESHOLD = 50_000  # new objects; at the default of 700, searches for cycles take a sixth of the start-up
_GAMMA = "X|default"


@app.command()
def sweep(
    domains: Annotated[
        list[Path] | None, Argument(metavar="DOMAIN...", help="One folder for each camera.")
    ] = None,
    out: Annotated[
        Path | None, Option(metavar="DIR", help="For the results; the same command resumes.")
    ] = None,
    config: Annotated[
        Path | None, Option(metavar="FILE", help="The grid as TOML; options override it.")
    ] = None,
    paper: Annotated[bool, Option("--paper", help="The paper's settings: a linear SVM, and fp32.")] = False,
    descriptor: Annotated[
        list[str] | None,
        Option(
            metavar="NAME",
            help="vgg19, vgg16, motion, timm:NAME, an .onnx file, or a folder of your own features, as "
            "DIR/<domain>/{train,test}/<clip>.npy.  [default: vgg19]",
        ),
    ] = None,
    colour: options.Colour = False,
    transfer: Annotated[
        list[str] | None, Option(metavar="none|pca|tca|coral", help="[default: none, pca and tca]")
    ] = None,
    scorer: Annotated[
        list[str] | None,
        Option(metavar="svm|knn|gaussian|detector", help="detector is what fit builds.  [default: svm]"),
    ] = None,
    target_frames: Annotated[
        list[str] | None,
        Option(metavar="N|all", help="Use only the target's first N training frames.  [default: all]"),
    ] = None,
    scores: Annotated[
        list[str] | None,
        Option(metavar="NAME=DIR", help="A finished method's scores, as DIR/<source>/<target>.csv."),
    ] = None,
    components: Annotated[
        list[int] | None, Option(metavar="N", help="Of PCA and TCA.  [default: 80]")
    ] = None,
    svm_kernel: Annotated[
        list[str] | None, Option(metavar="rbf|linear|linear-scaled", help="[default: rbf]")
    ] = None,
    svm_gamma: Annotated[
        list[str] | None, Option(metavar=_GAMMA, help="[default: 1 / total variance]")
    ] = None,
    nu: Annotated[list[float] | None, Option(metavar="X", help="[default: 0.25]")] = None,
    tca_kernel: Annotated[list[str] | None, Option(metavar="rbf|linear", help="[default: rbf]")] = None,
    tca_gamma: Annotated[
        list[str] | None, Option(metavar=_GAMMA, help="[default: 0.1 / total variance]")
    ] = None,
    mu: Annotated[list[float] | None, Option(metavar="X", help="TCA's regularization.  [default: 1]")] = None,
    train_frames: Annotated[
        list[str] | None, Option(metavar="[DOMAIN=]N", help="Where the training part of a single video ends.")
    ] = None,
    dry_run: Annotated[bool, Option("--dry-run", help="Check the input, and show the sweep's size.")] = False,
    scheduler: Annotated[str | None, Option(metavar="ADDRESS", help="Run on this Dask cluster.")] = None,
    device: options.OptionalDevice = None,
    precision: options.OptionalPrecision = None,
    threads: options.Threads = None,
    fps: options.Fps = None,
    force_fps: options.ForceFps = None,
    weights: options.Weights = None,
) -> None:
    """Train on each domain and test on each. Repeat any setting to sweep over its values."""
    arguments = dict(locals())
    gc.set_threshold(_GC_THRESHOLD)
    from fastcdfg.sweeps.grid import GRID_KEYS

    grid = {name: None if arguments[name] in ([], ()) else arguments[name] for name in GRID_KEYS}
    grid |= {"paper": paper or None, "train_frames": _train_frames(train_frames or [])}
    grid |= {"colour": colour or None, "scores": _score_folders(scores or [])}
    if dry_run:
        with skipping_unreadable():
            size = fastcdfg.sweep_size(config=config, **grid)
            typer.echo(
                f"{size.cells:,} cells: {size.domains} sources × {size.domains} targets × "
                f"{size.cells // size.domains**2:,} methods, over {size.frames:,} frames"
            )
        return
    if out is None:
        raise InputError("give --out DIR for the results")
    _show(
        fastcdfg.sweep(
            out=out,
            config=config,
            scheduler=scheduler,
            skip_unreadable=True,
            progress=sys.stderr.isatty(),
            **grid,
        ),
        out,
    )


def _score_folders(values: list[str]) -> dict[str, Path] | None:
    folders = {name: folder for name, _, folder in (value.partition("=") for value in values)}
    if len(folders) < len(values) or not all([*folders, *folders.values()]):
        raise InputError("--scores takes NAME=DIR, once for each method")
    return {name: Path(folder).expanduser() for name, folder in folders.items()} or None


def _train_frames(values: list[str]) -> int | dict[str, int] | None:
    counts = {name: count for name, _, count in (value.rpartition("=") for value in values)}
    if (
        not all(map(str.isdecimal, counts.values()))
        or len(counts) < len(values)
        or ("" in counts and len(counts) > 1)
    ):
        raise InputError("--train-frames takes one number, or DOMAIN=N once for each domain")
    return int(counts[""]) if "" in counts else {name: int(count) for name, count in counts.items()} or None


@app.command()
def demo(
    out: Annotated[Path, Option(metavar="DIR", help="For the scenes and the results.")] = Path(
        "fastcdfg-demo"
    ),
    site: Annotated[
        bool, Option("--site", help="Watch them as live cameras, on the operator's page.")
    ] = False,
    port: Annotated[int, Option(metavar="N", min=0, max=65535, help="The page's port, with --site.")] = 8700,
    descriptor: Annotated[str, Option(metavar="NAME", help=options.DESCRIPTOR_HELP)] = "motion",
    device: options.Device = "auto",
    precision: options.Precision = "auto",
    threads: options.Threads = None,
    weights: options.Weights = None,
) -> None:
    """Try everything on generated scenes. Three are swept, and people are tracked in a fourth."""
    from fastcdfg.datasets.synthetic import CAMERAS, write_domain

    if site:
        return demo_site(out / "site", port)
    typer.echo(f"generating three scenes in {out / 'scenes'}, to be described by {descriptor}", err=True)
    domains = [write_domain(camera, out / "scenes" / camera.name) for camera in CAMERAS]
    _show(
        fastcdfg.sweep(
            domains,
            out=out,
            descriptor=descriptor,
            progress=sys.stderr.isatty(),
            device=device,
            precision=precision,
            threads=threads,
            weights=weights,
        ),
        out,
    )
    demo_tracks(out / "tracks", threads)


@app.command()
@skipping_unreadable()
def sources(
    target: Annotated[Path, Argument(metavar="TARGET", help="The new camera's normal clips.")],
    candidates: Annotated[
        list[Path], Argument(metavar="SOURCE...", help="Domains, or folders of normal clips.")
    ],
    descriptor: Annotated[str, Option(metavar="NAME", help=options.DESCRIPTOR_HELP)] = "vgg19",
    device: options.Device = "auto",
    precision: options.Precision = "auto",
    threads: options.Threads = None,
    fps: options.Fps = None,
    force_fps: options.ForceFps = None,
    weights: options.Weights = None,
) -> None:
    """Rank sources for a camera that has no labels. The nearest in their normal frames come first."""
    from fastcdfg.cli.terminal import print_table
    from fastcdfg.descriptors import is_motion

    ranked = fastcdfg.rank_sources(
        target,
        candidates,
        descriptor,
        progress=sys.stderr.isatty(),
        device=device,
        precision=precision,
        threads=threads,
        fps=fps,
        force_fps=force_fps,
        weights=weights,
    )
    rows = [[source, str(rank), f"{distance:.4g}"] for rank, source, _, distance in ranked.iter_rows()]
    note = "Nearest first, in the units of the descriptor's features. " + (
        "On public data, nearer sources mostly did better in a sweep, but the differences were small."
        if is_motion(descriptor)
        else "This is only a distance: with a network, it has not been shown to predict accuracy."
    )
    print_table("Sources", ["source", "rank", "distance"], rows, 1, note)


def _show(results: "SweepResults", out: Path) -> None:
    from fastcdfg.cli.terminal import print_lines, print_table
    from fastcdfg.sweeps import views
    from fastcdfg.sweeps.findings import findings
    from fastcdfg.sweeps.summary import Summary

    summary = Summary(results)
    wording = summary.wording
    shown = [views.ranking_view(results, wording, per_target=3)]
    if results.results.height <= TERMINAL_ROWS:
        shown[:0] = [
            views.detection_view(results, wording),
            views.generalization_view(results, wording, brief=True),
        ]
    for view in shown:
        if view.rows:
            print_table(view.title, view.header, view.rows, view.first_number, view.note)
    print_lines(findings(summary))
    typer.echo(f"Wrote {out / 'results.csv'}, {out / 'generalization.csv'} and {out / 'report.html'}")
    fail_if_skipped(results.skipped)
    if results.failures.height:
        raise typer.Exit(1)
