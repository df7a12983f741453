"""The commands around descriptors: features, export backbone and cache."""

import sys
from collections import Counter
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

import fastcdfg
from fastcdfg.cli import options
from fastcdfg.errors import InputError
from fastcdfg.support.skipping import skipping_unreadable

app = typer.Typer()
export_app = typer.Typer(help="Write a network as an ONNX file.", no_args_is_help=True)
cache_app = typer.Typer(help="List or prune the cache of features and networks.", no_args_is_help=True)


@app.command()
@skipping_unreadable()
def features(
    clips: Annotated[
        list[Path], Argument(metavar="CLIP...", help="Videos, image folders or folders of clips.")
    ],
    out: Annotated[Path, Option(metavar="FILE.npy", help="A row for every frame, in the clips' order.")],
    descriptor: Annotated[str, Option(metavar="NAME", help=options.DESCRIPTOR_HELP)] = "vgg19",
    colour: options.Colour = False,
    device: options.Device = "auto",
    precision: options.Precision = "auto",
    threads: options.Threads = None,
    fps: options.Fps = None,
    force_fps: options.ForceFps = None,
    weights: options.Weights = None,
) -> None:
    """Describe every frame of some clips."""
    rows = fastcdfg.features(
        clips,
        descriptor,
        out=out,
        colour=colour,
        progress=sys.stderr.isatty(),
        device=device,
        precision=precision,
        threads=threads,
        fps=fps,
        force_fps=force_fps,
        weights=weights,
    )
    typer.echo(f"Wrote {out}: {' × '.join(map(str, rows.shape))}")


@export_app.command()
def backbone(
    model: Annotated[
        str, Argument(metavar="MODEL", help="A torchvision classifier such as resnet50, or timm:NAME.")
    ],
    out: Annotated[Path, Option(metavar="FILE.onnx", help="Pass this file as --descriptor.")],
    weights: Annotated[
        Path | None,
        Option(metavar="FILE", help="A checkpoint or safetensors file.  [default: the published ones]"),
    ] = None,
    size: Annotated[int | None, Option(metavar="N", help="The input's side.  [default: the model's]")] = None,
) -> None:
    """Export a torchvision or timm model as a descriptor. It loses its classifier. Needs the export extra."""
    fastcdfg.export_backbone(model, out, weights=weights, size=size)
    typer.echo(f"Wrote {out}")


@cache_app.command("list")
def list_cache(every: Annotated[bool, Option("--all", help="A row for each entry.")] = False) -> None:
    """Show what the cache holds."""
    from fastcdfg.cli.terminal import print_table
    from fastcdfg.support.cache import cache_entries, cache_folder

    entries = cache_entries()
    if every:
        header = ["kind", "clip", "MB", "days unused"]
        rows = [
            [entry.kind, entry.clip, f"{entry.size / 1e6:.1f}", f"{entry.idle_days:.0f}"] for entry in entries
        ]
    else:
        counts, header = Counter(entry.kind for entry in entries), ["kind", "entries", "MB"]
        sizes = {kind: sum(entry.size for entry in entries if entry.kind == kind) for kind in counts}
        rows = [[kind, str(count), f"{sizes[kind] / 1e6:.1f}"] for kind, count in sorted(counts.items())]
    total = sum(entry.size for entry in entries)
    print_table(str(cache_folder()), header, rows, len(header) - 2, f"{total / 1e6:.1f} MB in all")


@cache_app.command()
def prune(
    older_than: Annotated[
        float | None, Option(metavar="DAYS", min=0, help="Remove what was unused this long.")
    ] = None,
    keep: Annotated[
        float | None, Option(metavar="GB", min=0, help="Remove the least recently used past this.")
    ] = None,
    every: Annotated[bool, Option("--all", help="Remove everything.")] = False,
) -> None:
    """Remove entries. Whatever a later run needs is computed again."""
    from fastcdfg.support.cache import prune_cache

    if older_than is None and keep is None and not every:
        raise InputError("say what to remove, with --older-than, --keep or --all")
    removed = prune_cache(
        older_than_days=older_than, keep_bytes=0 if every else None if keep is None else keep * 1e9
    )
    typer.echo(f"Removed {len(removed)} entries, {sum(entry.size for entry in removed) / 1e6:.1f} MB")
