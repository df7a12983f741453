"""The commands of the detector: fit and score."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Argument, Option

import fastcdfg
from fastcdfg.cli import options
from fastcdfg.support.files import check_output
from fastcdfg.support.skipping import skipping_unreadable

if TYPE_CHECKING:
    from fastcdfg.detector.training import FitSummary

app = typer.Typer()

_CLIPS_HELP = "Videos, image folders or folders of clips."


@app.command()
@skipping_unreadable()
def fit(
    clips: Annotated[
        list[str], Argument(metavar="CLIP...|ADDRESS", help=f"{_CLIPS_HELP} All of them normal.")
    ],
    out: Annotated[Path, Option(metavar="MODEL", help="The model file to write.")],
    source: Annotated[
        list[Path] | None, Option(metavar="CLIPS", help="Normal clips of another camera; repeatable.")
    ] = None,
    false_alarm_rate: Annotated[
        float, Option(metavar="X", help="The share of held-out normal frames that may raise an alarm.")
    ] = 0.01,
    exclude: Annotated[
        list[Path] | None,
        Option(
            metavar="FILE", help="A mask that is white over what to ignore, or polygons as JSON; repeatable."
        ),
    ] = None,
    descriptor: Annotated[
        list[str] | None, Option(metavar="NAME", help=f"{options.DESCRIPTOR_HELP}  [default: motion]")
    ] = None,
    scorer: Annotated[
        str, Option(metavar="auto|peak|svm", help="auto is svm for a network or with any setting below.")
    ] = "auto",
    transfer: Annotated[
        list[str] | None, Option(metavar="none|pca|tca|coral", help="[default: none]")
    ] = None,
    components: Annotated[
        list[int] | None, Option(metavar="N", help="As in sweep, like the six below.")
    ] = None,
    svm_kernel: Annotated[list[str] | None, Option(metavar="rbf|linear|linear-scaled")] = None,
    svm_gamma: Annotated[list[str] | None, Option(metavar="X|default")] = None,
    nu: Annotated[list[float] | None, Option(metavar="X")] = None,
    tca_kernel: Annotated[list[str] | None, Option(metavar="rbf|linear")] = None,
    tca_gamma: Annotated[list[str] | None, Option(metavar="X|default")] = None,
    mu: Annotated[list[float] | None, Option(metavar="X")] = None,
    train_frames: options.TrainFrames = None,
    minutes: options.Minutes = None,
    certificate: options.Certificate = None,
    device: options.Device = "auto",
    precision: options.Precision = "auto",
    threads: options.Threads = None,
    fps: options.Fps = None,
    force_fps: options.ForceFps = None,
    weights: options.Weights = None,
) -> None:
    """Learn one camera from its normal clips."""
    arguments = dict(locals())
    from fastcdfg.datasets.domains import training_clips
    from fastcdfg.learn.settings import Settings

    # Sweeps repeat these options, and here the last of several would silently win.
    names = [name for name in ["descriptor", *vars(Settings())] if isinstance(arguments.get(name), list)]
    settings = {name: arguments[name] for name in names if arguments[name]}
    if repeated := [name for name, values in settings.items() if len(values) > 1]:
        raise fastcdfg.InputError(f"fit takes --{repeated[0].replace('_', '-')} once; sweep compares several")
    detector = fastcdfg.Detector(
        **{name: values[0] for name, values in settings.items()},
        scorer=scorer,
        false_alarm_rate=false_alarm_rate,
        exclude=exclude or None,
        device=device,
        precision=precision,
        threads=threads,
        weights=weights,
    )
    check_output(out, [*(exclude or []), *(descriptor or []), weights, certificate])
    own, source_clips = (
        training_clips(
            clips, fps, force_fps, train_frames=train_frames, minutes=minutes, certificate=certificate
        ),
        training_clips(source, fps, force_fps) if source else [],
    )
    check_output(out, (file for clip in own + source_clips for file in clip.files))
    detector.fit(own, source_clips or None, fps=fps, progress=sys.stderr.isatty()).save(out)
    typer.echo(
        f"Wrote {out}: fitted on {detector.model_.frames:,} frames, with alarms above "
        f"{detector.threshold_:.4g} for {100 * false_alarm_rate:g}% false alarms"
    )
    _print_summary(detector.summary_)


def _print_summary(summary: "FitSummary") -> None:
    for clip, first, last in summary.set_aside:
        typer.echo(f"Set aside as an incident: {clip!r}, frames {first} to {last}")
    if summary.is_empty_scene:
        typer.echo("Nothing moves in the training footage, so any activity will raise an alarm.")
    if summary.false_events_per_hour is None:
        typer.echo(
            f"{summary.seconds:,.0f} seconds of footage are too short to tell how many false events "
            "an hour to expect. Fit on five minutes or more, busy times included."
        )
    else:
        typer.echo(
            f"Expect about {summary.false_events_per_hour:.2g} false events an hour on footage like this."
        )


@app.command()
@skipping_unreadable()
def score(
    model: Annotated[Path, Argument(metavar="MODEL", help="What fit wrote.")],
    clips: Annotated[list[str], Argument(metavar="CLIP...", help=_CLIPS_HELP)],
    out: Annotated[Path, Option(metavar="FILE.csv", help="A row for every frame.")],
    events: Annotated[Path | None, Option(metavar="FILE.csv", help="A row for every event.")] = None,
    heat: Annotated[Path | None, Option(metavar="DIR", help="Each clip's heat maps, as CLIP.npy.")] = None,
    video: Annotated[Path | None, Option(metavar="FILE.mp4", help="The clips in turn, annotated.")] = None,
    report: Annotated[
        Path | None, Option(metavar="FILE.html", help="The score over time, and a picture of each event.")
    ] = None,
    labels: Annotated[
        Path | None, Option(metavar="DOMAIN|LABELS", help="Show these labels in the video and the report.")
    ] = None,
    false_alarm_rate: options.NewFalseAlarmRate = None,
    still: options.Still = 30.0,
    device: options.Device = "auto",
    precision: options.Precision = "auto",
    threads: options.Threads = None,
    fps: options.Fps = None,
    force_fps: options.ForceFps = None,
    weights: options.Weights = None,
) -> None:
    """Score every frame of some clips, and find the events."""
    detector = fastcdfg.Detector.load(
        model, device=device, precision=precision, threads=threads, weights=weights
    )
    scores = fastcdfg.score_clips(
        detector,
        clips,
        out=out,
        events=events,
        heat=heat,
        video=video,
        report=report,
        labels=labels,
        fps=fps,
        force_fps=force_fps,
        false_alarm_rate=false_alarm_rate,
        still=still,
        progress=sys.stderr.isatty(),
    )
    frames, alarms = sum(map(len, scores)), sum(int(each.alarm.sum()) for each in scores)
    count = sum(len(each.events) for each in scores)
    typer.echo(f"Wrote {out}: {frames:,} frames, {alarms:,} with an alarm; events: {count:,}")
