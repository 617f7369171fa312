"""Draw the plots from the tables of performance.md."""

import re
from pathlib import Path

from matplotlib.figure import Figure

page = Path(__file__).with_name("performance.md")
rows = re.findall(r"^\| ([a-z]+-\S+) \| ([\d.]+) \| ([\d.]+) \|", page.read_text(), re.MULTILINE)
kinds = list(dict.fromkeys(name.partition("-")[0] for name, _, _ in rows))

figure = Figure(figsize=(7, 0.22 * len(rows) + 1), layout="constrained")
axes = figure.subplots()
bars = axes.barh(
    [name for name, _, _ in rows],
    [float(quda) / float(ours) for _, ours, quda in rows],
    color=[f"C{kinds.index(name.partition('-')[0])}" for name, _, _ in rows],
)
axes.bar_label(bars, fmt="%.2f", padding=2, fontsize=8)
for ratio, style in ((1, "-"), (2, ":")):
    axes.axvline(ratio, color="black", linestyle=style, linewidth=0.8)
axes.set(xlabel="QUDA's time / distqcd's time, on one H200", ylim=(len(rows) - 0.4, -0.6))
axes.margins(x=0.08)
axes.tick_params(axis="y", labelsize=8)
figure.savefig(page.with_suffix(".png"), dpi=110)

CRITICAL_KAPPA = 0.1352
lines = re.findall(r"^\| `multigrid-clover-24x48-([\d.]+)`(.*)", page.read_text(), re.MULTILINE)
masses = [0.5 / float(kappa) - 0.5 / CRITICAL_KAPPA for kappa, _ in lines]
solve, _, setup, _, krylov, _ = zip(
    *(map(float, rest.strip("| ").split("|")) for _, rest in lines), strict=True
)
figure = Figure(figsize=(6, 4), layout="constrained")
axes = figure.subplots()
for label, seconds in {"Krylov": krylov, "multigrid": solve, "its set-up": setup}.items():
    axes.plot(masses, seconds, "o-", label=label)
axes.set(xlabel="bare quark mass", ylabel="seconds on one H200", xlim=(0, None), ylim=(0, None))
axes.legend()
figure.savefig(page.with_name("light_quarks.png"), dpi=110)
