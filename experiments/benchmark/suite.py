"""A suite of public tables with fixed test rows, beside default CatBoost and RealMLP."""

import json
import statistics
import sys
from functools import partial

from experiments.benchmark.measure import Bench, Figures, median
from experiments.pages import markdown, spread

# No one table may decide the mean.
RATIO_LIMITS = (0.8, 1.25)


def suite(bench: Bench) -> str:
    """The default runs `repeats` times. The slower contestants run once."""
    if bench.suite is None:
        raise SystemExit("This part needs --suite; docs/performance.md says what the folder holds.")
    results: dict[str, dict[str, list[Figures]]] = {}
    for name, table in json.loads((bench.suite / "index.json").read_text()).items():
        settings = {f"{part}_data": str(bench.suite / f"{name}-{part}.csv.gz") for part in ("train", "test")}
        settings |= {key: table[key] for key in ("target", "task", "group", "time")}
        ours, peer = partial(bench.kerasmlp, **settings), partial(bench.peer, "table_peer", **settings)
        results[name] = {
            "default": [ours(seed=seed) for seed in range(bench.repeats)],
            "low": [ours(effort="low")],
            "high": [ours(effort="high")],
            "RealMLP": [peer(peer="realmlp", seed=0)],
            "CatBoost": [peer(peer="catboost", seed=0)],
        }
        print(name, results[name], file=sys.stderr, flush=True)
        if table["time"]:
            # Trees cannot extrapolate, so CatBoost gets the better of the date's parts and no date.
            runs = [*results[name]["CatBoost"], peer(peer="catboost", seed=0, without_time=True)]
            results[name]["CatBoost"] = [min(runs, key=lambda run: run["loss"])]
    return suite_table(results)


def suite_table(results: dict[str, dict[str, list[Figures]]]) -> str:
    names = list(next(iter(results.values())))
    rivals = names[:-1]
    rows = [["Table", "CatBoost's error", *rivals, *(f"{name} (s)" for name in names)]]
    ratios: dict[str, list[float]] = {name: [] for name in rivals}
    for title, runs in results.items():
        reference = runs["CatBoost"][0]["loss"]
        each = {name: [run["loss"] / reference for run in runs[name]] for name in rivals}
        for name in rivals:
            ratios[name].append(statistics.mean(each[name]))
        seconds = [f"{median(runs[name], 'process'):.1f}" for name in names]
        rows.append([title, f"{reference:.5g}", *map(spread, each.values()), *seconds])
    low, high = RATIO_LIMITS
    means = [
        f"**{statistics.geometric_mean(min(max(r, low), high) for r in found):.3f}; {sum(r < 1 for r in found)}**"
        for found in ratios.values()
    ]
    totals = [f"**{sum(median(runs[name], 'process') for runs in results.values()):.0f}**" for name in names]
    return markdown([*rows, ["**Mean; tables won; time**", "", *means, *totals]])


def text(bench: Bench) -> str:
    if bench.suite is None:
        raise SystemExit("This part needs --suite; docs/performance.md says what the folder holds.")
    files = {f"{part}_data": bench.suite / f"banking77-{part}.csv.gz" for part in ("train", "test")}
    runs = [bench.kerasmlp(target="category", seed=seed, **files) for seed in range(bench.repeats)]
    accuracy = spread([100 * run["accuracy"] for run in runs])
    return f"banking77, one column of text and 77 classes: {accuracy}% right in {median(runs, 'process'):.1f} s."
