"""The commands for the box that does the watching: watch, prepare, profile, doctor and export detector."""

import json
import os
import sys
from contextlib import ExitStack, redirect_stdout
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Option

import fastcdfg
from fastcdfg.cli import options
from fastcdfg.cli.features import export_app

app = typer.Typer()

# How long after a signal the process ends, whatever is stuck. Docker kills it after 10 s.
CAMERA_GRACE_SECONDS, SITE_GRACE_SECONDS = 2.0, 6.0

_Model = Annotated[Path, Argument(metavar="MODEL", help="What fit wrote.")]
_AsJson = Annotated[bool, Option("--json", help="Print one JSON object.")]


@app.command()
def watch(
    context: typer.Context,
    model: Annotated[Path | None, Argument(metavar="MODEL", help="What fit wrote.")] = None,
    stream: Annotated[
        str | None,
        Argument(
            metavar="STREAM",
            envvar="FASTCDFG_STREAM",
            help="A clip, /dev/videoN, or an RTSP or HTTP address.",
        ),
    ] = None,
    config: Annotated[
        Path | None, Option(metavar="SITE.toml", help="Watch a site's cameras, in place of MODEL and STREAM.")
    ] = None,
    scores: Annotated[bool, Option("--scores", help="Also write a line for every frame.")] = False,
    false_alarm_rate: options.NewFalseAlarmRate = None,
    still: options.Still = 30.0,
    fps: options.Fps = None,
    force_fps: options.ForceFps = None,
    certificate: options.Certificate = None,
    device: options.Device = "auto",
    precision: options.Precision = "auto",
    threads: options.Threads = None,
    weights: options.Weights = None,
) -> None:
    """Follow a camera, or a whole site. Write a JSON line when an event or an outage starts or ends."""
    from fastcdfg.cli.service import until_signalled

    runtime: dict[str, Any] = {
        "device": device,
        "precision": precision,
        "threads": threads,
        "weights": weights,
    }
    of_camera: dict[str, Any] = {"false_alarm_rate": false_alarm_rate, "still": still, "scores": scores}
    of_camera |= {"fps": fps, "force_fps": force_fps, "certificate": certificate}
    if config:
        for name in ("model", *of_camera):
            if (source := context.get_parameter_source(name)) and source.name == "COMMANDLINE":
                given = "MODEL" if name == "model" else "--" + name.replace("_", "-")
                raise fastcdfg.InputError(
                    f"{given} does not go with --config, where each camera has its own keys"
                )
        with until_signalled(SITE_GRACE_SECONDS) as stop:
            health = fastcdfg.watch_site(config, stop=stop, **runtime)
        has_failed = any(camera["state"] == "failed" for camera in health["cameras"].values())
        is_incomplete = has_failed or any(sink["waiting"] for sink in health["sinks"].values())
        raise typer.Exit(int(is_incomplete and not stop.is_set()))
    if model is None or stream is None:
        context.fail("Give MODEL and STREAM for one camera, or --config SITE.toml for a site.")
    with until_signalled(CAMERA_GRACE_SECONDS) as stop:
        for message in fastcdfg.watch(
            fastcdfg.Detector.load(model, **runtime), stream, stop=stop, **of_camera
        ):
            print(json.dumps(message), flush=True)


def demo_site(out: Path, port: int) -> None:
    from fastcdfg.cli.service import until_signalled
    from fastcdfg.live.site.demo import generated_site

    typer.echo(f"Generating three cameras in {out}. The page's address follows; Ctrl-C stops.", err=True)
    with generated_site(out, port) as config, until_signalled(SITE_GRACE_SECONDS) as stop:
        fastcdfg.watch_site(config, stop=stop)


@app.command()
def prepare(
    descriptor: Annotated[
        list[str] | None, Option(metavar="NAME", help="Also fetch and compile this network; repeatable.")
    ] = None,
    precision: options.Precision = "auto",
    weights: options.Weights = None,
) -> None:
    """Compile the kernels and fetch weights. Later runs then write nothing, and need no network."""
    from fastcdfg_kernels.compiling import cache_folder

    fastcdfg.prepare(descriptor or (), precision=precision, weights=weights)
    if not os.access(cache_folder(), os.W_OK):
        raise fastcdfg.InputError(
            f"{cache_folder()}: cannot be written to; run this as the owner of the install"
        )
    typer.echo(f"Compiled into {cache_folder()}")


@app.command(context_settings={"ignore_unknown_options": True})
def profile(
    context: typer.Context,
    words: Annotated[list[str], Argument(metavar="MODEL CLIP... | COMMAND...", help="What to run.")],
    as_json: _AsJson = False,
    trace: Annotated[
        Path | None, Option(metavar="FILE.json", help="Write a trace that Perfetto opens.")
    ] = None,
    cold: Annotated[
        bool, Option("--cold", help="Use an empty cache, so that features are computed.")
    ] = False,
) -> None:
    """Show each stage's time, throughput and memory. Give a model and some clips, or any other command.

    For example: fastcdfg profile sweep DOMAIN... --out DIR
    """
    import tempfile

    from fastcdfg.support.profiling import check_trace

    if trace:
        check_trace(trace)
    root: Any = context.find_root().command
    with ExitStack() as stack:
        scratch = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        if cold:
            os.environ["FASTCDFG_CACHE"] = str(scratch / "cache")
        if words[0] not in root.commands:
            words = ["score", "--out", str(scratch / "scores.csv"), *words]
        stack.enter_context(redirect_stdout(sys.stderr))
        taken = stack.enter_context(fastcdfg.profile())
        status = root.main(words, "fastcdfg", standalone_mode=False)
    if trace:
        taken.write_trace(trace)
    if as_json:
        typer.echo(json.dumps(taken.summary()))
    else:
        _print_profile(taken.summary())
    raise typer.Exit(status or 0)


def _print_profile(summary: dict[str, Any]) -> None:
    from fastcdfg.cli.terminal import print_table

    formats = {
        "seconds": ".3f",
        "frames": ",",
        "frames_per_second": ",.0f",
        "peak_mb": ",.0f",
        "added_mb": ",.0f",
    }
    rows = [
        [
            stage["stage"],
            *("–" if stage[name] is None else format(stage[name], how) for name, how in formats.items()),
        ]
        for stage in summary["stages"]
    ]
    note = (
        f"{summary['seconds']:.2f} s in all, imports included, with a peak of {summary['peak_mb']:,.0f} MB. "
        "Stages on different threads overlap."
    )
    print_table("Profile", ["stage", "seconds", "frames", "frames/s", "peak MB", "added MB"], rows, 1, note)


@app.command()
def doctor(as_json: _AsJson = False) -> None:
    """Check this installation. Show what it runs on, and the fix for anything that slows it."""
    facts = fastcdfg.diagnose()
    if as_json:
        typer.echo(json.dumps(facts))
        return
    advice = facts.pop("advice")
    for name, value in facts.items():
        parts = [f"{key} {part}" for key, part in value.items()] if isinstance(value, dict) else value
        typer.echo(
            f"{name.replace('_', ' '):<14}{', '.join(parts) or 'none' if isinstance(parts, list) else parts}"
        )
    typer.echo("\n" + ("\n".join(advice) or "Nothing to fix."))


@export_app.command()
def detector(
    model: _Model,
    out: Annotated[
        Path | None, Option(metavar="FILE.onnx", help="[default: MODEL with the suffix .onnx]")
    ] = None,
    weights: options.Weights = None,
) -> None:
    """Write a fitted VGG or ONNX detector as one file. ONNX Runtime runs it on its own."""
    out = out or model.with_suffix(".onnx")
    fastcdfg.export_detector(fastcdfg.Detector.load(model, device="cpu", weights=weights), out)
    typer.echo(f"Wrote {out}")
