"""A study with random terms that is yet to be run: its rows, and the true variances.

The rows are reduced once, by the passes of a fit. Each refit then changes only the response in
those products, and searches for the variances as a fit does.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
from scipy.linalg import block_diag

from ..arrays import Floats
from ..design.blocks import over_blocks
from ..design.design import Design
from ..design.frame import HeldRows, ModelFrame
from ..design.random_terms import StatedVariance, draw_effects, random_designs, stated_roots
from ..errors import Problem
from ..formula.syntax import Name
from ..numerics.mixed.estimates import check_identified, fixed_effects, satterthwaite
from ..numerics.mixed.planning import Copies, ResponseProducts
from ..numerics.mixed.search import Space, minimise, no_residual
from ..numerics.sample_size import PlannedTest, Refits
from ..numerics.solution import whiten
from ..numerics.triangle import norms, scaled_rows
from ..parallel import block_rows, spans
from ..tables.table import numbers
from .mixed_fit import ReducedRows, reduce_mixed

# What a refit costs, in multiply-adds that would take as long. Its search visits more points for
# more variances. Each takes small steps, passes over the effects, and inverts the crossed ones.
_WORK_PER_STAGE_AND_VARIANCE = 1e7
_WORK_PER_EFFECT_AND_COLUMN = 2e3
_WORK_PER_CROSSED_CUBE = 30
_WORK_PER_ROW = 300

_LARGEST_RELATIVE_SD = 1e6
"""Effects whose sd is more than this many sigmas would leave too few digits of the noise."""


class MixedStudy:
    def __init__(
        self, design: Design, rows: HeldRows, variances: Sequence[StatedVariance], sigma: float
    ) -> None:
        self._design, self._rows, self._terms = design, rows, random_designs(design)
        self._roots = [root / sigma for root in stated_roots(self._terms, variances)]
        """Each term's block of Λ."""
        self._check_roots()
        self._reduced = _reduce_without_response(design, rows)
        ordinary = self._reduced.ordinary
        self._loadings = ordinary.loadings[list(ordinary.kept), :-1] * sigma
        """Sigma times each kept coefficient, as a whitened contrast of the ordinary fit."""

    @property
    def grouping_name(self) -> str:
        """That of the first random term, whose levels a larger study has more of."""
        return ":".join(self._terms[0].group)

    @property
    def work_per_refit(self) -> float:
        products = self._reduced.products
        n_effects = [sum(layout.n_effects for layout in s.groupings) for s in products.stages]
        n_crossed = n_effects[-1] if products.stages[-1].is_crossed else 0
        n_variances = sum(term.n_variances for term in self._terms)
        n_columns = len(products.remainder) + n_variances
        return float(
            _WORK_PER_STAGE_AND_VARIANCE * len(products.stages) * n_variances
            + _WORK_PER_EFFECT_AND_COLUMN * sum(n_effects) * n_columns
            + _WORK_PER_CROSSED_CUBE * (n_crossed**3 + len(products.remainder) ** 3)
            + _WORK_PER_ROW * products.n
        )

    def copies(self) -> Copies:
        """The precision of the kept coefficients, by the number of levels of the first grouping."""
        groups = [grouping.names for grouping in self._reduced.groupings]
        roots = []
        for group in groups:
            pairs = zip(self._terms, self._roots, strict=True)
            roots.append(block_diag(*[root for term, root in pairs if term.group == group]))
        first = groups.index(self._terms[0].group)
        return Copies(self._reduced.products, roots, self._loadings, first)

    def refits(self, test: PlannedTest, replicates: int, seed: int) -> Iterator[Refits]:
        """REML fits of simulated responses. One whose effects leave no residual is skipped."""
        check_identified(Space(self._reduced.products, reml=True).start())
        random, responses, n_fitted = np.random.default_rng(seed), self._responses(), 0
        for batch in spans(replicates, block_rows(1) // self._rows.frame.n + 1):
            count = batch.stop - batch.start
            noise = random.standard_normal((count, self._rows.frame.n)).T
            effects = np.asarray(draw_effects(self._terms, self._roots, self._rows, count, random))
            for products in responses.products(noise + self._weighted(effects.T)):
                try:
                    fixed = fixed_effects(minimise(Space(products, reml=True).start()))
                except Problem as problem:
                    if problem.code != no_residual().code:
                        raise
                    continue
                contrasts = self._loadings @ fixed.correction[:-1]
                whitened, errors = contrasts[:, :-1], -contrasts[:, -1]
                critical = test.critical_value(satterthwaite(fixed, whitened))
                n_fitted += 1
                yield Refits(errors[None], critical * fixed.sigma * norms(whitened, 1)[None])
        if not n_fitted:
            raise no_residual()

    def _check_roots(self) -> None:
        for term, root in zip(self._terms, self._roots, strict=True):
            loadings = self._weighted(term.columns(self._rows.frame) @ root)
            if not np.square(loadings).sum(axis=1).mean() < _LARGEST_RELATIVE_SD**2:
                detail = "The `sd` of a random term is over a million times `sigma`, which 64 bits"
                raise Problem("out_of_range", f"{detail} cannot simulate.")

    def _weighted(self, rows: Floats) -> Floats:
        return scaled_rows(rows, self._rows.frame.weighting.weights())

    def _responses(self) -> ResponseProducts:
        reduced, frame = self._reduced, self._rows.frame

        def whitened(block: Floats, _: ModelFrame) -> Floats:
            return whiten(reduced.ordinary, block)[:, :-1]

        x = np.vstack(list(over_blocks(self._design, self._rows, whitened, with_response=False)))
        z = []
        for terms in reduced.terms:
            z.append(self._weighted(np.hstack([term.columns(frame) for term in terms])))
        codes = [grouping.codes(frame) for grouping in reduced.groupings]
        return ResponseProducts(reduced.products, self._weighted(x), z, codes)


def _reduce_without_response(design: Design, rows: HeldRows) -> ReducedRows:
    """The passes need some response that no terms fit exactly, so plain noise stands in for one."""
    frame, name = rows.frame, design.terms.response_column
    noise = numbers(np.random.default_rng(0).standard_normal(frame.n))
    response = Name(name=name, text=name, position=0)
    return reduce_mixed(
        replace(design, terms=replace(design.terms, response=response)),
        rows._replace(frame=frame._replace(columns={**frame.columns, name: noise})),
        levels={},
    )
