"""The labels that mark a row as a total, a mean or another statistic, in many languages.

A row's marks are the bits of an integer: a byte for each kind of mark, and in it a bit for each
column of labels. They only raise the question, which `summaries.py` answers from the row's figures.
"""

import re
from collections.abc import Sequence
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import polars as pl

N_LABEL_COLUMNS = 8
"""Any further columns share the bits of these."""
_FIRST_COLUMN = 0x01_01_01_01_01

TOTAL = 0xFF
"""The mark of a label that plainly names a total, and is seldom an ordinary category."""
LOOSE_TOTAL = 0xFF << 8
"""The mark of a label, such as All, that is as often an ordinary category."""
MEAN, STATISTIC, BLANK = 0xFF << 16, 0xFF << 24, 0xFF << 32
TOTAL_OR_MEAN = TOTAL | LOOSE_TOTAL | MEAN

# These are the words of spreadsheets and statistical offices. An ending may close a longer word,
# as in Subtotal and Zwischensumme.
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
_UNSPACED_MEANS = "平均 평균"
# An underscore stands for any spaces and stops, or none.
_STATISTICS = (
    "n count obs observations anzahl nombre aantal conteo min minimum mín mínimo minimo max "
    "maximum máx máximo massimo range spannweite étendue median médiane mediana mediaan q1 q3 iqr "
    "25% 50% 75% s_d std st_dev_[sp]? std_dev(?:iation)? standard_deviation stabw "
    "standardabweichung écart_type desviación_(?:estándar|típica) desvio_padrão s_e_m? "
    "std_err(?:or)? standard_error standardfehler var variance varianz varianza %?_cv_%? %?_rsd_%?"
)
_WORDS = f"{_SUMS} {_SUMS_OR_NAMES} {_MEANS}"
_UNSPACED = f"{_UNSPACED_SUMS} {_UNSPACED_MEANS}"
_STEMS = [*f"{_SUM_ENDINGS} {_WORDS} {_ALL} {_UNSPACED}".split(), "i alt"]
# polars ignores only the case of ASCII letters when it seeks many words at once.
_FOREIGN_STEMS = [stem for stem in _STEMS if not stem.isascii()]
_SPELLINGS = [*_STEMS, *map(str.title, _FOREIGN_STEMS), *map(str.upper, _FOREIGN_STEMS)]

_FEW_LABELS = 1_000  # Python searches so many labels sooner than polars starts.
_LONGEST_LABEL = 80


def _any_of(words: str) -> str:
    return f"(?:{words.replace(' ', '|')})"


_says_total_or_mean = re.compile(
    rf"(?:{_any_of(_SUM_ENDINGS)}|(?<![^\W_])(?:{_any_of(_WORDS)}|i alt))(?![^\W\d_])"
    rf"|{_any_of(_UNSPACED)}|^\W*{_any_of(_ALL)}(?:[ _]\w+){{0,2}}\W*$"
).search
_says_mean = re.compile(_any_of(f"{_MEANS} {_UNSPACED_MEANS}")).search
_SUM = rf"(?:{_any_of(_SUM_ENDINGS)}|\b{_any_of(_SUMS)}|\bi alt)\b"
_says_sum = re.compile(rf"^\W*\w*{_SUM}|{_SUM}\W*$|{_any_of(_UNSPACED_SUMS)}").search
_STATISTIC = f"(?i)^ *{_any_of(_STATISTICS).replace('_', '[-_. ]*')}[.: ]*$"
names_statistic = re.compile(_STATISTIC).match


def in_column(marks: int, index: int) -> int:
    """The bits of these marks that stand for the column of labels with this index."""
    return marks & (_FIRST_COLUMN << index % N_LABEL_COLUMNS)


def statistics_with(marks: int) -> int:
    """The marks of statistics in the columns that have any of these. Elsewhere N may mean no."""
    indices = [index for index in range(N_LABEL_COLUMNS) if in_column(marks, index)]
    return sum(in_column(STATISTIC, index) for index in indices)


def labels_by_mark(labels: "Sequence[str] | pl.Series") -> dict[int, list[str]]:
    """The labels that mark their rows, by the mark that they give."""
    if len(labels) <= _FEW_LABELS:
        labels = list(
            filter(None, set(labels if isinstance(labels, Sequence) else labels.to_list()))
        )
        statistics = list(filter(names_statistic, labels))
    else:
        import polars as pl  # Only a file has marks, so this never loads it for JSON.

        labels = pl.Series(labels, dtype=pl.String)
        statistics = labels.filter(labels.str.contains(_STATISTIC)).unique().to_list()
    by_mark = {STATISTIC: statistics} if statistics else {}
    for label in total_labels(labels):
        mark = TOTAL if _says_sum(label.lower()) else LOOSE_TOTAL
        by_mark.setdefault(MEAN if _says_mean(label.lower()) else mark, []).append(label)
    return by_mark


def total_labels(labels: "Sequence[str] | pl.Series") -> list[str]:
    """The labels that call their row a total or a mean."""
    if not isinstance(labels, list) or len(labels) > _FEW_LABELS:
        import polars as pl

        series = pl.Series(labels, dtype=pl.String)
        has_word = series.str.contains_any(_SPELLINGS, ascii_case_insensitive=True)
        labels = series.filter(has_word).unique().to_list()
    joined = "\n".join(labels).lower()
    stems = [stem for stem in _STEMS if stem in joined]
    if not stems:
        return []
    has_stem = re.compile("|".join(stems)).search  # This is far quicker than the full pattern.
    short = [label for label in labels if len(label) <= _LONGEST_LABEL and has_stem(label.lower())]
    return [label for label in short if _says_total_or_mean(label.lower())]
