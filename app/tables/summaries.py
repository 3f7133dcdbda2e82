"""Rows that summarise others: the words that label them, and the statistics below a table."""

import re
from collections.abc import Sequence
from itertools import takewhile
from typing import TYPE_CHECKING, Literal, NamedTuple

import numpy as np

from ..arrays import Floats, Integers

if TYPE_CHECKING:
    import polars as pl

# The words of spreadsheets and statistical offices. Those of the first kind may end a longer
# word, as in Subtotal and Zwischensumme.
_SUM_ENDINGS = "total totals totale totales totaux totali totaal totalt summe summa ergebnis gesamt"
_SUMS = (
    "sum sums summen totais razem ogółem celkem celkový součet spolu összesen végösszeg yhteensä "
    "toplam ukupno skupaj kokku jumlah ialt gesamtwert итого итог всего сумма усього разом общо "
    "σύνολο ∑"
)
_SUMS_OR_NAMES = "suma soma somme somma som overall result ensemble \u03c3"
_ALL = "all alle alla tous toutes todos todas tutti"
_MEANS = (
    "average averages avg mean means mittelwert mittel durchschnitt moyenne media média promedio "
    "gemiddelde gemiddeld medel medelvärde gjennomsnitt gennemsnit średnia průměr átlag keskiarvo "
    "ortalama среднее"
)
_UNSPACED_SUMS = "合计 总计 小计 汇总 合計 総計 小計 集計 總計 합계 총계 소계 المجموع"
_UNSPACED = f"{_UNSPACED_SUMS} 平均 평균"
_WORDS = f"{_SUMS} {_SUMS_OR_NAMES} {_MEANS}"
_STEMS = [*f"{_SUM_ENDINGS} {_WORDS} {_ALL} {_UNSPACED}".split(), "i alt"]
_SPELLINGS = [
    *_STEMS,
    *(case(stem) for stem in _STEMS if not stem.isascii() for case in (str.title, str.upper)),
]


def _any_of(words: str) -> str:
    return f"(?:{words.replace(' ', '|')})"


says_mean = re.compile(f"{_any_of(_MEANS)}|平均|평균").search
_says_total = re.compile(
    rf"(?:{_any_of(_SUM_ENDINGS)}|(?<![^\W_])(?:{_any_of(_WORDS)}|i alt))(?![^\W\d_])"
    rf"|{_any_of(_UNSPACED)}|^\W*{_any_of(_ALL)}(?:[ _]\w+){{0,2}}\W*$"
).search
_SUM = rf"(?:{_any_of(_SUM_ENDINGS)}|\b{_any_of(_SUMS)})\b"
says_sum = re.compile(rf"^\W*\w*{_SUM}|{_SUM}\W*$|{_any_of(_UNSPACED_SUMS)}").search
"""Unlike "Average" or "All", such a label is seldom an ordinary category."""

_STATISTICS = {
    label: statistic
    for statistic, labels in {
        "sum": f"{_SUM_ENDINGS} {_SUMS} {_UNSPACED_SUMS} grandtotal",
        "mean": f"{_MEANS} 平均 평균",
        "count": "n count obs observations anzahl nombre aantal conteo",
        "min": "min minimum mín mínimo minimo",
        "max": "max maximum máx máximo massimo",
        "range": "range spannweite étendue",
        "median": "median médiane mediana mediaan 50%",
        "lower quartile": "q1 25%",
        "upper quartile": "q3 75%",
        "sd": "sd std stdev stdevs stdevp stddev standarddeviation stabw standardabweichung "
        "écarttype desviaciónestándar desviopadrão",
        "se": "se sem stderr standarderror standardfehler",
        "variance": "var variance varianz varianza",
    }.items()
    for label in labels.split()
}
LONGEST_FOOT = 12
LONGEST_RUN = 500
"""How many rows next to a summary are kept to check it by."""
_CHANCE_OF_ONE, _CHANCE_OF_SEVERAL = 0.01, 0.1
"""Last rows are left out only if ordinary ones would agree less often. Several labels say more."""
_QUANTILE_METHODS: tuple[Literal["linear", "weibull"], ...] = ("linear", "weibull")  # Excel's two

_FEW_LABELS = 1_000
_LONGEST_LABEL = 80


class Labelled(NamedTuple):
    """The rows whose label says total or mean, or is blank."""

    rows: Integers
    labels: list[str | int]
    """For a blank, a number with a bit set for each column of labels that is empty."""
    foot: Sequence[str] = ()
    """The statistics that the labels of the last rows name."""

    def named_sums(self) -> Integers:
        sums = {label for label in set(self.labels) if isinstance(label, str) and says_sum(label)}
        return self.rows[[label in sums for label in self.labels]]

    def likely_summaries(self, n: int) -> Integers:
        """A lone Max or SD that was checked, and does not agree, is as likely an ordinary row."""
        others = len(set(self.foot) - {"sum", "mean"})
        if others < (1 if n > LONGEST_RUN else 2) or len(self.foot) >= n - 1:
            return self.named_sums()
        return np.append(self.named_sums(), np.arange(n - len(self.foot), n))


def total_labels(labels: "Sequence[str] | pl.Series") -> list[str]:
    """Those that call their row a total or a mean."""
    if not isinstance(labels, list) or len(labels) > _FEW_LABELS:
        import polars as pl  # only a file has totals, so this never loads it for JSON

        series = pl.Series(labels, dtype=pl.String)
        if len(series) > _FEW_LABELS:
            series = series.filter(series.str.contains_any(_SPELLINGS, ascii_case_insensitive=True))
            series = series.unique()
        labels = list(filter(None, set(series.to_list())))
    joined = "\n".join(labels).lower()
    if not (stems := [stem for stem in _STEMS if stem in joined]):
        return []
    has_stem = re.compile("|".join(stems)).search
    return [
        label
        for label in labels
        if len(label) <= _LONGEST_LABEL and has_stem(text := label.lower()) and _says_total(text)
    ]


def statistic_of(label: str | None) -> str | None:
    return _STATISTICS.get(re.sub(r"[-\s._:]", "", (label or "").lower()))


def statistics_named(labels: Sequence[str | None]) -> list[str]:
    """Those that the last labels name. On their own, Q3 is a quarter and 50% a dose."""
    named = list(takewhile(statistic_of, reversed(labels)))[::-1]
    if all(re.search(r"\d", str(label)) for label in named):
        return []
    return list(filter(None, map(statistic_of, named)))


def count_foot(statistics: Sequence[str], rows: Floats, sums: Floats) -> int:
    """How many of a file's last rows are the statistics that their labels name.

    `rows` are the last of the file, and `sums` has the sum and the count of each whole column.
    """
    while not {"sum", "mean"}.issuperset(statistics) and len(rows) > len(statistics) + 1:
        above, foot = np.split(rows, [-len(statistics)])
        if _agrees(statistics, foot, above, *(sums - sums_of(foot))):
            return len(foot)
        statistics = statistics[1:]  # the first may be an ordinary row
    return 0


def _agrees(
    names: Sequence[str], foot: Floats, above: Floats, total: Floats, count: Floats
) -> bool:
    is_whole = (count == sums_of(above)[1]).all()
    expected = _expected(above, total, count, is_whole)
    readings = np.array([expected.get(name, [count * np.nan] * 2) for name in names])
    if not is_whole:  # the rows further up may hold the extremes
        if list(names) in (["min"], ["max"]):
            return False
        for name, outer in (("min", np.fmin), ("max", np.fmax)):
            own = np.isin(names, name)
            readings[own] = outer(readings[own], foot[own, None])
    misses = abs(readings - foot[:, None]).min(axis=1)
    slack = 1.5 * half_unit(foot) + 1e-9 * abs(foot)
    chance = _chances(foot, above)[misses <= slack].prod()
    is_telling = chance < (_CHANCE_OF_ONE if len(names) == 1 else _CHANCE_OF_SEVERAL)
    return bool(is_telling and not (misses > slack).any())


def _chances(foot: Floats, above: Floats) -> Floats:
    """How likely an ordinary row is to hold each figure: someone named Max may tie for the top."""
    step = np.where(foot % 1 == 0, 1, 2 * half_unit(foot))
    span = np.fmax(np.fmax.reduce(above), foot) - np.fmin(np.fmin.reduce(above), foot)
    ties = (above == foot[:, None]).sum(axis=1) - 1  # an extreme always equals one row
    return np.asarray(np.fmax(step / (span + step), ties / len(above)))


def _expected(
    rows: Floats, total: Floats, count: Floats, is_whole: bool
) -> dict[str, list[Floats]]:
    """Each statistic that these rows can show, in two readings, as with n and with n - 1."""
    low, high = np.fmin.reduce(rows), np.fmax.reduce(rows)
    known = {"sum": total, "mean": total / count, "min": low, "max": high}
    found = {name: [value, value] for name, value in known.items()}
    found["count"] = [count, np.full_like(count, count.max())]
    if is_whole and count.min() > 0:
        squares = np.nansum((rows - known["mean"]) ** 2, axis=0)
        found["variance"] = [squares / count, squares / (count - 1)]
        found["sd"] = [variance**0.5 for variance in found["variance"]]
        found["se"] = [sd / count**0.5 for sd in found["sd"]]
        found["range"] = [high - low] * 2
        for name, share in {"lower quartile": 0.25, "median": 0.5, "upper quartile": 0.75}.items():
            found[name] = [np.nanquantile(rows, share, 0, method=way) for way in _QUANTILE_METHODS]
    return found


def sums_of(rows: Floats) -> Floats:
    """The sum and the count of each column's values."""
    return np.array([np.nansum(rows, axis=0), np.isfinite(rows).sum(axis=0)])


def half_unit(values: Floats) -> Floats:
    """Half a unit in the last decimal place. A small whole number is taken nearly as it is."""
    slack = np.zeros_like(values)
    for decimals in range(9, 0, -1):
        slack[np.isclose(values.round(decimals), values, 1e-12, 0)] = 0.5 * 10.0**-decimals
    return np.where(values % 1 == 0, np.clip(abs(values) / 10, 0.05, 0.5), slack)
