"""`fastcdfg tracks`: N-ary trees on object tracks."""

import json
import sys
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from fastcdfg.cli.options import Certificate, Device, ForceFps, Minutes, Threads
from fastcdfg.cli.track_options import (
    Anchor,
    FalseAlarmRate,
    Fps,
    FrameSize,
    ModelPath,
    Objects,
    Paper,
    RelativeNoise,
    Seed,
    SliceFrames,
    Source,
    Zones,
    open_source,
    refuse_video_options,
)
from fastcdfg.cli.track_terminal import ask_for_marks, count_verdicts, print_figures
from fastcdfg.errors import InputError
from fastcdfg.support.files import check_output, check_outputs, write_text

if TYPE_CHECKING:
    from fastcdfg.tracks.classifier import NaryTreeClassifier

app = typer.Typer(
    help="Track objects, and predict abnormal behaviour.",
    no_args_is_help=True,
    rich_markup_mode=None,
)


def _load(
    model: Path, frame_size: str | None, fps: float | None, threads: int | None
) -> "NaryTreeClassifier":
    from fastcdfg.tracks.classifier import NaryTreeClassifier

    return NaryTreeClassifier.load(model, frame_size=frame_size, fps=fps, threads=threads)


def _check_output(out: Path, tracks: str, *others: Path | str | None) -> None:
    from fastcdfg.tracks.inputs import files_of

    check_output(out, [*files_of(tracks), *others])


def _check_zones(zones: list[Path] | None) -> None:
    """A mistyped name should not come to light only after a long video."""
    for zone in zones or []:
        zone.stat()


@app.command()
def extract(
    video: Annotated[
        str, typer.Argument(metavar="VIDEO", help="A video, a folder of images or a camera's address.")
    ],
    out: Annotated[Path, typer.Option(help="The CSV file of tracks to write.")],
    objects: Objects = "foreground",
    minutes: Minutes = None,
    certificate: Certificate = None,
    fps: Fps = None,
    force_fps: ForceFps = None,
    device: Device = "auto",
    threads: Threads = None,
) -> None:
    """Find the objects in a video, and follow them."""
    from fastcdfg.tracks.objects.extraction import extract_tracks

    rows = extract_tracks(
        video,
        out,
        objects=objects,
        fps=fps,
        force_fps=force_fps,
        minutes=minutes,
        certificate=certificate,
        device=device,
        threads=threads,
        progress=sys.stderr.isatty(),
    )
    typer.echo(f"Wrote {rows['id'].n_unique():,} tracks, in {rows.height:,} rows, to {out}")


@app.command()
def fit(
    tracks: Source,
    out: Annotated[Path, typer.Option(help="The model file to write.")],
    zones: Zones = None,
    slice_frames: SliceFrames = None,
    paper: Paper = False,
    false_alarm_rate: FalseAlarmRate = 0.03,
    anchor: Anchor = "centre",
    seed: Seed = 0,
    objects: Objects = "foreground",
    minutes: Minutes = None,
    certificate: Certificate = None,
    frame_size: FrameSize = None,
    fps: Fps = None,
    force_fps: ForceFps = None,
    threads: Threads = None,
) -> None:
    """Learn a scene. Tracks that enter a zone, or that an alarm column flags, are abnormal."""
    from fastcdfg.tracks.classifier import NaryTreeClassifier

    _check_output(out, tracks, objects, certificate, *(zones or []))
    _check_zones(zones)
    classifier = NaryTreeClassifier(
        slice_frames=slice_frames,
        paper=paper,
        false_alarm_rate=false_alarm_rate,
        anchor=anchor,
        frame_size=frame_size,
        fps=fps,
        seed=seed,
        threads=threads,
    )
    found = open_source(
        tracks, objects, threads, fps, force_fps=force_fps, minutes=minutes, certificate=certificate
    )
    classifier.fit(found, zones or None).save(out)
    model = classifier.model_
    attributes = ["position", "velocity", *model.slicer.sizes, *(["type"] if model.slicer.types else [])]
    typer.echo(
        f"Fitted {model.tree.tracks[0]:,} tracks ({model.tree.abnormal[0]:,} abnormal) "
        f"on {', '.join(attributes)}: {len(model.layers)} layers of {classifier.slice_frames_} frames, "
        f"{len(model.tree):,} nodes. Wrote {out}"
    )


@app.command()
def classify(
    model: ModelPath,
    tracks: Source,
    out: Annotated[Path, typer.Option(help="The CSV file of verdicts to write.")],
    objects: Objects = "foreground",
    minutes: Minutes = None,
    certificate: Certificate = None,
    frame_size: FrameSize = None,
    fps: Fps = None,
    force_fps: ForceFps = None,
    threads: Threads = None,
) -> None:
    """Call each track normal, unusual or abnormal."""
    from fastcdfg.support.tables import write_csv

    _check_output(out, tracks, model, objects, certificate)
    classifier = _load(model, frame_size, fps, threads)
    found = open_source(
        tracks, objects, threads, fps, force_fps=force_fps, minutes=minutes, certificate=certificate
    )
    verdicts = classifier.explain(found)
    write_csv(verdicts, out)
    typer.echo(f"{count_verdicts(verdicts)}. Wrote {out}")


def demo_tracks(folder: Path, threads: int | None) -> None:
    from fastcdfg.tracks.demo import demonstrate_tracks

    typer.echo(f"tracking the people in a generated video, {folder / 'courtyard.mp4'}", err=True)
    counts = count_verdicts(demonstrate_tracks(folder, threads))
    typer.echo(f"{counts}. See {folder / 'report.html'} and {folder / 'annotated.mp4'}")


@app.command()
def evaluate(
    tracks: Source,
    zones: Zones = None,
    unusual: Annotated[
        Path | None, typer.Option(help="A CSV file whose id column lists known anomalies.")
    ] = None,
    model: Annotated[
        Path | None, typer.Option(help="Test this model on all the tracks, and fit none.")
    ] = None,
    fold: Annotated[
        int, typer.Option(help="Test on the ids that leave this remainder when divided by 3.")
    ] = 0,
    slice_frames: SliceFrames = None,
    paper: Paper = False,
    false_alarm_rate: FalseAlarmRate = 0.03,
    anchor: Anchor = "centre",
    seed: Seed = 0,
    as_json: Annotated[bool, typer.Option("--json", help="Print the figures as JSON.")] = False,
    objects: Objects = "foreground",
    minutes: Minutes = None,
    certificate: Certificate = None,
    frame_size: FrameSize = None,
    fps: Fps = None,
    force_fps: ForceFps = None,
    threads: Threads = None,
) -> None:
    """Measure warnings and false alarms. Fit on two thirds of the tracks, and test on the rest."""
    from fastcdfg.tracks.classifier import NaryTreeClassifier
    from fastcdfg.tracks.marks import read_ids

    listed = None if unusual is None else read_ids(unusual)
    classifier = NaryTreeClassifier(
        slice_frames=slice_frames,
        paper=paper,
        false_alarm_rate=false_alarm_rate,
        anchor=anchor,
        frame_size=frame_size,
        fps=fps,
        seed=seed,
        threads=threads,
    )
    _check_zones(zones)
    if model is not None:
        if (
            zones
            or fold
            or vars(classifier) != vars(NaryTreeClassifier(frame_size=frame_size, fps=fps, threads=threads))
        ):
            raise InputError("--model brings its own zones and settings; leave out the options for fitting")
        classifier = _load(model, frame_size, fps, threads)
    found = open_source(
        tracks, objects, threads, fps, force_fps=force_fps, minutes=minutes, certificate=certificate
    )
    if model is None:
        figures = classifier.evaluate_split(found, zones or None, unusual=listed, fold=fold)
    else:
        figures = classifier.evaluate(found, unusual=listed)
    fps = fps if isinstance(found, str) else found.clip.fps
    if fps and (lead := figures["median_lead_frames"]) is not None:
        figures["median_lead_seconds"] = lead / fps
    if as_json:
        typer.echo(json.dumps(figures))
    else:
        print_figures(figures)


@app.command()
def watch(
    model: ModelPath,
    source: Annotated[
        str,
        typer.Argument(
            metavar="[SOURCE]",
            help="A camera's address, a video, or tracks in any form.  [default: standard input]",
            show_default=False,
        ),
    ] = "-",
    forget: Annotated[
        int | None, typer.Option(metavar="FRAMES", help="End a track that has had no row for this long.")
    ] = None,
    fixed_thresholds: Annotated[
        bool,
        typer.Option("--fixed-thresholds", help="Keep the model's thresholds, whatever recent tracks do."),
    ] = False,
    objects: Objects = "foreground",
    certificate: Certificate = None,
    frame_size: FrameSize = None,
    fps: Fps = None,
    force_fps: ForceFps = None,
    threads: Threads = None,
) -> None:
    """Judge objects or rows as they arrive. Write a JSON line when a verdict changes."""
    from fastcdfg.cli.track_streams import camera_verdicts, table_verdicts
    from fastcdfg.tracks.inputs import is_video

    classifier = _load(model, frame_size, fps, threads)
    options = {"forget_after": forget, "fixed_thresholds": fixed_thresholds}
    with ExitStack() as stack:
        if source != "-" and is_video(source):
            batches = camera_verdicts(stack, classifier, source, objects, force_fps, certificate, options)
        else:
            refuse_video_options(
                "standard input" if source == "-" else source, objects, force_fps, certificate
            )
            batches = table_verdicts(stack, classifier, source, options)
        for messages in filter(None, batches):
            typer.echo("\n".join(map(json.dumps, messages)))


@app.command()
def review(
    model: ModelPath,
    tracks: Source,
    out: Annotated[Path, typer.Option(help="The new model file to write.")],
    marks: Annotated[
        Path | None, typer.Option(help="A CSV file of id,verdict, in place of the questions.")
    ] = None,
    objects: Objects = "foreground",
    minutes: Minutes = None,
    certificate: Certificate = None,
    frame_size: FrameSize = None,
    fps: Fps = None,
    force_fps: ForceFps = None,
    threads: Threads = None,
) -> None:
    """Mark unusual tracks as normal or abnormal. Write a model that has learned from that."""
    from fastcdfg.tracks.marks import read_marks

    _check_output(out, tracks, model, marks, objects, certificate)
    classifier = _load(model, frame_size, fps, threads)
    found = classifier.read(
        open_source(
            tracks, objects, threads, fps, force_fps=force_fps, minutes=minutes, certificate=certificate
        )
    )
    known = classifier.model_.tree.tracks[0]
    given = (
        read_marks(marks) if marks else ask_for_marks(classifier.classify(found).filter(verdict="unusual"))
    )
    classifier.review(found, given).save(out)
    typer.echo(f"Learned from {classifier.model_.tree.tracks[0] - known:,} marked tracks. Wrote {out}")


@app.command()
def report(
    model: ModelPath,
    tracks: Source,
    out: Annotated[Path, typer.Option(help="The HTML page to write.")],
    video: Annotated[
        Path | None, typer.Option(help="Also write an MP4 file with boxes, trails, zones and verdicts.")
    ] = None,
    background: Annotated[
        Path | None, typer.Option(help="A picture or a video of the scene. By default, the tracked video.")
    ] = None,
    objects: Objects = "foreground",
    minutes: Minutes = None,
    certificate: Certificate = None,
    frame_size: FrameSize = None,
    fps: Fps = None,
    force_fps: ForceFps = None,
    threads: Threads = None,
) -> None:
    """Show where objects go, and the verdicts. The page has paths, dwell times and occupancy."""
    from fastcdfg.tracks.reporting.page import check_report, table_files

    check_report(out, video, tracks, background, model, objects, certificate)
    classifier = _load(model, frame_size, fps, threads)
    found = open_source(
        tracks, objects, threads, fps, force_fps=force_fps, minutes=minutes, certificate=certificate
    )
    classifier.report(found, out, background=background, video=video)
    typer.echo(f"Wrote {', '.join(map(str, filter(None, [out, *table_files(out).values(), video])))}")


@app.command()
def generate(
    out: Annotated[Path, typer.Option(help="The CSV file of tracks to write.")],
    zone_out: Annotated[Path | None, typer.Option(help="Also write the restricted area, as JSON.")] = None,
    count: Annotated[int, typer.Option(help="Tracks in all.")] = 180,
    violators: Annotated[int, typer.Option(help="Tracks that enter the restricted area.")] = 10,
    scene: Annotated[
        Path | None, typer.Option(help="A JSON file of paths and zones. A street by default.")
    ] = None,
    position_noise: Annotated[float, typer.Option(help="Standard deviation, in the scene's units.")] = 2.0,
    velocity_noise: RelativeNoise = 0.05,
    area_noise: RelativeNoise = 0.05,
    perimeter_noise: RelativeNoise = 0.05,
    seed: Seed = 0,
) -> None:
    """Make tracks as the paper did. It has paths, Gaussian noise and a restricted area."""
    from fastcdfg.support.tables import write_csv
    from fastcdfg.tracks.generator import generate_tracks

    check_outputs([out, zone_out], [scene])
    rows, zones = generate_tracks(
        count=count,
        violators=violators,
        scene=scene,
        position_noise=position_noise,
        velocity_noise=velocity_noise,
        area_noise=area_noise,
        perimeter_noise=perimeter_noise,
        seed=seed,
    )
    write_csv(rows, out)
    if zone_out:
        write_text(zone_out, json.dumps(zones) + "\n")
    typer.echo(f"Wrote {count:,} tracks to {out}")
