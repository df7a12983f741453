"""`python -m bench [DOMAIN...] --out DIR [--quick]`"""

import argparse
import os
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

from bench import (
    backbone,
    commands,
    core,
    decoding,
    deploy,
    detector,
    detector_constants,
    first_runs,
    growth,
    incidents,
    methods,
    objects,
    paper,
    reading,
    second_core,
    site_capacity,
    site_dismissals,
    site_soak,
    sweeps,
    tracks,
    tracks_robustness,
)
from bench.output import describe_machine, markdown, write_record
from bench.record import Section
from bench.small_network import write_network
from fastcdfg import InputError
from fastcdfg.datasets.domains import open_domains
from fastcdfg.datasets.synthetic import CAMERAS, write_domain

PARTS = (
    "commands",
    "first-runs",
    "second-core",
    "core",
    "methods",
    "growth",
    "backbone",
    "backbone-memory",
    "cold",
    "cached",
    "paper",
    "readings",
    "precision",
    "sources",
    "decoding",
    "detector",
    "detector-speed",
    "detector-constants",
    "watch",
    "soak",
    "site",
    "site-soak",
    "dismissals",
    "incidents",
    "objects",
    "tracks",
    "verdicts",
    "reading",
)


def main() -> None:
    parser = argparse.ArgumentParser(
        prog="python -m bench", description="Race fastcdfg, and reproduce the papers."
    )
    parser.add_argument(
        "domains", nargs="*", type=Path, metavar="DOMAIN", help="by default, the demo's scenes"
    )
    parser.add_argument("--out", type=Path, required=True, help="for bench.json and bench.md")
    parser.add_argument(
        "--quick", action="store_true", help="small inputs and no download, to check results alone"
    )
    parser.add_argument("--only", action="append", choices=PARTS, help="run this part; repeatable")
    parser.add_argument("--descriptor", choices=["vgg16", "vgg19"], default="vgg16", help="for the sweeps")
    options = parser.parse_args()
    try:
        with tempfile.TemporaryDirectory() as scratch:
            _run(options, Path(scratch))
    except InputError as error:
        parser.exit(1, f"error: {error}\n")


def _run(options: argparse.Namespace, scratch: Path) -> None:
    quick, descriptor = options.quick, options.descriptor
    if quick:
        os.environ["FASTCDFG_CACHE"] = str(scratch / "cache")
        descriptor = str(write_network(scratch / "small.onnx"))
    size = {"frames": 20, "train_clips": 4, "test_clips": 3} if quick else {}
    domains = open_domains(
        options.domains or [write_domain(each, scratch / each.name, **size) for each in CAMERAS]
    )
    data = Path(os.environ["FASTCDFG_DATA"]) if os.environ.get("FASTCDFG_DATA") else None
    parts: dict[str, Callable[[], list[Section]]] = {
        "commands": lambda: commands.run(scratch, quick),
        "first-runs": lambda: first_runs.run(scratch, quick),
        "second-core": lambda: second_core.run(domains[0], scratch, quick),
        "core": lambda: core.run(quick),
        "methods": lambda: methods.run(quick),
        "growth": lambda: growth.run(quick),
        "backbone": lambda: backbone.run(domains[0], scratch, quick),
        "backbone-memory": lambda: backbone.memory(scratch, quick),
        "cold": lambda: sweeps.cold(domains, descriptor, scratch),
        "cached": lambda: sweeps.cached(domains, descriptor, scratch, quick),
        "paper": lambda: (
            paper.accuracy(domains, descriptor) + paper.rates(domains, descriptor, scratch, quick)
        ),
        "readings": lambda: paper.readings(domains, descriptor),
        "precision": lambda: sweeps.precision(domains, descriptor),
        "sources": lambda: sweeps.label_free(domains, ["motion"]),
        "decoding": lambda: decoding.run(domains[0], scratch, quick),
        "detector": lambda: detector.run(data, quick),
        "detector-speed": lambda: detector.speed(data, domains[0], scratch, quick),
        "detector-constants": lambda: detector_constants.run(data, quick),
        "watch": lambda: deploy.run(scratch, quick),
        "soak": lambda: deploy.long_run(scratch, quick),
        "site": lambda: site_capacity.run(scratch, quick),
        "dismissals": lambda: site_dismissals.run(domains, scratch, quick),
        "site-soak": lambda: site_soak.run(scratch, quick),
        "incidents": lambda: incidents.run(data, quick),
        "objects": lambda: objects.run(data, quick),
        "tracks": lambda: tracks.run(data, quick),
        "verdicts": lambda: tracks_robustness.run(data, quick),
        "reading": lambda: reading.run(scratch, quick),
    }
    machine, sections = describe_machine(), []
    for name in options.only or PARTS:
        print(f"running {name}", file=sys.stderr, flush=True)
        found = parts[name]()
        print("\n".join(map(markdown, found)), flush=True)
        sections += found
        write_record(options.out, machine, sections, quick=quick)


if __name__ == "__main__":
    main()
