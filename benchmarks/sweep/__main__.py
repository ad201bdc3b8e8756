"""Time every feature beside its peer or plain code: python -m benchmarks.sweep [group or words of a row]"""

import argparse
import importlib
import pkgutil
import statistics

import jax

from benchmarks.sweep import groups
from benchmarks.sweep.row import measure


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    names = [module.name for module in pkgutil.iter_modules(groups.__path__)]
    parser.add_argument("group", nargs="?", choices=names, help="run only this group")
    parser.add_argument("words", nargs="*", help="run only the rows whose name contains one of these")
    chosen = parser.parse_args()
    print(f"jax {jax.__version__} on {jax.devices()[0].device_kind}")
    ratios = {}
    for name in [chosen.group] if chosen.group else names:
        group = importlib.import_module(f"{groups.__name__}.{name}")
        print(f"\n### {name}\n\n{group.__doc__}\n")
        print("| job | beside | their ms | our ms | × | their first call, s | ours |\n|---|---|--:|--:|--:|--:|--:|")
        for row in group.rows():
            if chosen.words and not any(word in row.name for word in chosen.words):
                continue
            ours, theirs = measure(row)
            ratio = ratios[f"{name}: {row.name}"] = theirs.warm / ours.warm
            warm = " | ".join(f"{float(f'{1e3 * each.warm:.3g}'):,g}" for each in (theirs, ours))
            print(
                f"| {row.name} | {row.peer} | {warm} | **{ratio:.2f}** | {theirs.first:.2f} | {ours.first:.2f} |",
                flush=True,
            )
    slower = [f"{name} ({ratio:.2f})" for name, ratio in ratios.items() if ratio < 1]
    print(f"\n{len(ratios)} rows, {statistics.geometric_mean(ratios.values()):.1f}× in geometric mean.")
    print(f"Slower: {'; '.join(slower) or 'none'}.")


if __name__ == "__main__":
    main()
