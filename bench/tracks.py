"""N-ary trees: the paper's Table 1, accuracy on real tracks, and two races against scikit-learn."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from bench import tracks_peers
from bench.record import Section, best_time
from fastcdfg.geometry import Zone, read_zones
from fastcdfg.tracks.classifier import NaryTreeClassifier
from fastcdfg.tracks.evaluation import in_fold, long_enough
from fastcdfg.tracks.generator import generate_tracks
from fastcdfg.tracks.marks import read_ids
from fastcdfg.tracks.mixtures import Layers
from fastcdfg.tracks.reading import read_tracks
from fastcdfg.tracks.slips import UNLIMITED
from fastcdfg.tracks.trackset import Tracks

Row = dict[str, Any]

_LAYER_STEP = 4


@dataclass(frozen=True)
class _TrackScene:
    name: str
    tracks: Tracks
    zone: Zone
    slice_frames: int

    def split(self, fold: int) -> tuple[Tracks, Tracks]:
        kept, test = long_enough(self.tracks, self.zone), in_fold(self.tracks, fold)
        return self.tracks.select(kept & ~test), self.tracks.select(kept & test)


def _real_scene(data: Path, name: str, slice_frames: int) -> _TrackScene:
    folder = data / "tracks" / name
    return _TrackScene(
        name, read_tracks(folder / "tracks.csv"), read_zones(folder / "zone.json"), slice_frames
    )


def _generated_scene(quick: bool) -> _TrackScene:
    count, slice_frames = (240, 60) if quick else (3_000, 20)
    rows, zones = generate_tracks(count=count, violators=count // 6, position_noise=6, velocity_noise=0.3)
    return _TrackScene(
        "generated", read_tracks(rows.select("frame", "id", "x", "y")), read_zones(zones), slice_frames
    )


def _percent(share: Any) -> float | None:
    return None if share is None else round(100 * float(share), 1)


def _hold_outs(seed: int) -> list[Row]:
    """The paper's three hold-outs. The model is told of violators by the alarm column and never sees the
    zone, in which any violator would be abnormal at no merit."""
    tracks = read_tracks(generate_tracks(seed=seed)[0])
    violator = tracks.rows_before(tracks.rows["alarm"].to_numpy()) < tracks.lengths
    thirds = np.random.default_rng(seed).permutation(len(tracks)) % 3
    rows = []
    for third, name in enumerate("ABC"):
        test = thirds == third
        tree = NaryTreeClassifier(slice_frames=10, paper=True, seed=seed).fit(tracks.select(~test))
        verdicts = tree.classify(tracks.select(test))["verdict"].to_numpy()
        rows.append(
            {
                "hold-out": name,
                "tracks": int(test.sum()),
                "violators %": _percent(violator[test].mean()),
                "called unusual %": _percent((verdicts == "unusual").mean()),
                "called abnormal %": _percent((verdicts == "abnormal").mean()),
                "safe tracks flagged": int((verdicts[~violator[test]] != "normal").sum()),
                "violators missed": int((verdicts[violator[test]] == "normal").sum()),
            }
        )
    return rows


def _table_one(seeds: int) -> list[Section]:
    runs = [_hold_outs(seed) for seed in range(seeds)]
    flagged, missed = (
        np.array([[row[key] for row in run] for run in runs])
        for key in ("safe tracks flagged", "violators missed")
    )
    claims = {
        "no safe track is flagged": flagged,
        "every violator is flagged": missed,
        "both": flagged + missed,
    }
    summary: list[Row] = [
        {
            "claim": claim,
            "hold-outs": f"{(faults == 0).sum()} of {faults.size}",
            "seeds, in all three hold-outs": f"{(faults == 0).all(axis=1).sum()} of {seeds}",
            "tracks against it": f"{faults.sum()} of {180 * seeds}",
        }
        for claim, faults in claims.items()
    ]
    method = (
        "180 generated tracks on six paths, ten of them violators; three hold-outs of a third; the paper's "
        "rules with 10-frame slices. Violators are marked by the alarm column, and the model has no zone."
    )
    return [
        Section("N-ary trees: the paper's Table 1", f"{method} Seed 0.", runs[0]),
        Section(f"N-ary trees: Table 1 over {seeds} seeds", "How often the paper's findings hold.", summary),
    ]


def _early_warning(scenes: list[_TrackScene], folds: range) -> Section:
    rows: list[Row] = []
    for scene in scenes:
        for fold in folds:
            train, test = scene.split(fold)
            for paper in (False, True) if fold == 0 else (False,):
                tree = NaryTreeClassifier(slice_frames=scene.slice_frames, paper=paper).fit(train, scene.zone)
                figures: Row = tree.evaluate(test)
                boosting = (
                    None
                    if paper
                    else tracks_peers.boosting_halfway_auc(train, test, scene.zone, scene.slice_frames)
                )
                rows.append(
                    {
                        "scene": scene.name,
                        "fold": fold,
                        "rules": "paper" if paper else "default",
                        "violators": figures["violators"],
                        "halfway AUC": round(figures["halfway_auc"], 4),
                        "gradient boosting's": boosting and round(boosting, 4),
                        "warned %": _percent(figures["warned"]),
                        "median lead, frames": figures["median_lead_frames"],
                        "safe called abnormal %": _percent(figures["safe_called_abnormal"]),
                        "safe called unusual %": _percent(figures["safe_called_unusual"]),
                    }
                )
    method = (
        "Tracks with 10 samples before their end or entry. Tested on the ids that leave `fold` when divided "
        "by 3, and fitted on the rest. Halfway AUC is of p_abnormal at half a track's samples before its "
        "entry or end. Warned: abnormal just before entry. Gradient boosting is scikit-learn's, at its "
        "defaults, on each slice's layer, mean position and velocity."
    )
    return Section("N-ary trees: early warning", method, rows)


def _unusual_tracks(data: Path) -> Section:
    folder = data / "tracks" / "casia-vmt"
    tracks, unusual, rows = read_tracks(folder / "tracks.csv"), read_ids(folder / "unusual.csv"), []
    for fold, paper in (0, False), (0, True), (1, False), (2, False):
        figures: Row = NaryTreeClassifier(slice_frames=10, paper=paper).evaluate_split(
            tracks, unusual=unusual, fold=fold
        )
        row: Row = {
            "fold": fold,
            "rules": "paper" if paper else "default",
            "AUC": round(figures["anomaly_auc"], 4),
            "found at 5% false alarms %": _percent(figures["found_at_5_percent"]),
            "anomalies called unusual %": _percent(figures["anomalies_flagged"]),
            "others called unusual %": _percent(figures["safe_called_unusual"]),
        }
        rows.append(row)
    method = "CASIA's vehicles, with no zone. Tested on a third of the ids and the 24 labelled anomalies."
    return Section("N-ary trees: unusual tracks", method, rows)


def _search_race(scene: _TrackScene, tree: NaryTreeClassifier) -> Section:
    model = tree.model_
    train, test = (model.slicer.cut_whole(part) for part in scene.split(0))
    points, unseen = model.scaler.view("layer", train), model.scaler.view("layer", test)
    searched = [i for i in range(1, len(model.layers), _LAYER_STEP) if (train.layers == i).sum() >= 4]
    chosen = np.isin(train.layers, searched)
    our_time, layers = best_time(
        lambda: Layers.search(points[:, chosen], train.layers[chosen], len(model.layers), 0)
    )
    their_time, theirs = best_time(
        lambda: [tracks_peers.search(points[:, train.layers == i].T.astype(float)) for i in searched], 1
    )
    ours = [tracks_peers.as_scikit_learn(layers.of_layer(i)) for i in searched]
    rows: list[Row] = []
    for name, seconds, mixtures in ("scikit-learn", their_time, theirs), ("fastcdfg", our_time, ours):
        parts = (
            (m, unseen[:, test.layers == i].T.astype(float)) for i, m in zip(searched, mixtures, strict=True)
        )
        likelihood = np.concatenate(
            [mixture.score_samples(part) for mixture, part in parts if len(part)]
        ).mean()
        rows.append(
            {
                "search": name,
                "seconds": round(seconds, 3),
                "speed-up": round(their_time / seconds, 1),
                "clusters": sum(mixture.n_components for mixture in mixtures),
                "held-out log-likelihood": round(float(likelihood), 4),
            }
        )
    # Small layers are noisy, so the check allows a little; the table shows the exact figures.
    assert rows[1]["held-out log-likelihood"] > rows[0]["held-out log-likelihood"] - 0.1, rows
    method = (
        f"{scene.name}, fold 0: one layer in {_LAYER_STEP}, from the second, since scikit-learn needs many "
        f"minutes for them all ({len(searched)} layers, {chosen.sum():,} slices). Both use 10 folds, "
        "full covariances, and the same floor, tolerance and stopping rule. scikit-learn starts each fit "
        "from k-means, and fastcdfg from the previous size. The likelihood is scikit-learn's, in nats for "
        "each slice of the test tracks. scikit-learn runs once, and fastcdfg is the best of three."
    )
    return Section("N-ary trees: the search for cluster counts", method, rows)


def _classify_race(scene: _TrackScene, tree: NaryTreeClassifier) -> Section:
    points = scene.tracks.to_frame().unique(["id", "frame"], maintain_order=True, keep="first").rechunk()
    literal = replace(tree.model_, scene=None, zone=None, reach=UNLIMITED)
    peer = tracks_peers.tree_walker(literal)
    their_time, theirs = best_time(lambda: peer(points), 5)
    paper_time, by_paper = best_time(lambda: literal.classify(read_tracks(points)), 5)
    default_time = best_time(lambda: tree.classify(points), 5)[0]
    # Rounding in float32 may send a slice that lies between two clusters the other way.
    walked = by_paper.select("id", "verdict").rows()
    assert np.mean([theirs[name][0] == verdict for name, verdict in walked]) > 0.99, "the verdicts differ"
    # The default rules drop a tracker's slips, which the peer keeps, so paths are compared with them kept.
    by_default = replace(tree.model_, reach=UNLIMITED).classify(read_tracks(points))
    normal = by_default.filter(pl.col("verdict") == "normal", pl.col("node") > 0).select("id", "node").rows()
    assert np.mean([theirs[name][1] == node for name, node in normal]) > 0.999, "the paths differ"
    times = {
        "scikit-learn's predict and a Python walk, paper's rules": their_time,
        "fastcdfg, paper's rules": paper_time,
        "fastcdfg, default rules and zones": default_time,
    }
    rows: list[Row] = [
        {
            "classifier": name,
            "milliseconds": round(1000 * seconds, 2),
            "million samples a second": round(points.height / seconds / 1e6, 1),
            "speed-up": round(their_time / seconds, 1),
        }
        for name, seconds in times.items()
    ]
    method = (
        f"{scene.name}: {points.height:,} samples, from a data frame to verdicts, with one tree; best of "
        "five. The peer slices with Polars. The default rules also evaluate the scene's mixtures, which "
        "the peer does not."
    )
    return Section("N-ary trees: batch classification", method, rows)


def run(data: Path | None, quick: bool) -> list[Section]:
    """`data` is the folder of public data; without it, or when `quick`, the tracks are generated."""
    sections = _table_one(1 if quick else 20)
    if data is None or quick:
        scenes = [_generated_scene(quick)]
        sections.append(_early_warning(scenes, range(1)))
    else:
        scenes = [_real_scene(data, "edinburgh", 10), _real_scene(data, "grand-central", 100)]
        sections += [_early_warning(scenes, range(3)), _unusual_tracks(data)]
    raced = scenes[-1]
    tree = NaryTreeClassifier(slice_frames=raced.slice_frames).fit(raced.split(0)[0], raced.zone)
    return [*sections, _search_race(raced, tree), _classify_race(raced, tree)]
