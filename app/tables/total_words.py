"""The words that call a row a total or a mean."""

import re
from collections.abc import Sequence
from typing import TYPE_CHECKING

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

_FEW_LABELS = 1_000
_LONGEST_LABEL = 80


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
