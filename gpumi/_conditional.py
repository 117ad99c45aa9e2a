"""Conditional mutual information, from two-way sweeps and the chain rule."""

from __future__ import annotations

from gpumi._arrays import Array
from gpumi._counting.question import Question
from gpumi._counting.tally import Tally, expected_information
from gpumi._counting.variable import Variable, joint_variable
from gpumi._statistics.entropy import Correction, Entropies, Normalize, snap
from gpumi._statistics.margins import Margins


def conditional_information(question: Question, normalize: Normalize, correction: Correction) -> Array:
    """I(a; b | z), where a is the wide argument unless z is."""
    first, second = question.others

    def entropies(against: Variable) -> Entropies:
        unbiased = correction == "miller_madow"
        return Entropies(
            *question.per_column(
                against,
                lambda tally: tally.unbiased_entropies if unbiased else tally.entropies,
                keeps_cells=unbiased,
            )
        )

    with_both = entropies(joint_variable(question.job, first, second))
    with_second = entropies(second)
    if question.wide_place == 2:
        z, az, bz = with_second.x, entropies(first).joint, with_second.joint
    else:
        z, az, bz = with_second.y, with_second.joint, with_both.y
    given_z = Entropies(snap(az - z), snap(bz - z), snap(with_both.joint - z))
    return given_z.normalized(normalize, _expected(question) if correction == "chance" else 0.0)


def _expected(question: Question) -> Array:
    """E I(a, z; b) - E I(z; b), with b shuffled."""
    first, second = question.others
    z_is_wide = question.wide_place == 2
    b, partner = (second, first) if z_is_wide else (first, second)
    space = question.job.engine.space
    b_counts = None
    if question.job.missing == "drop":
        (b_counts,) = question.per_column(b, lambda tally: [space.cast(tally.classes, "float64")])

    def measure(tally: Tally) -> list[Array]:
        classes, z = None, tally.margins if z_is_wide else Margins.of(tally.classes)
        if b_counts is not None and tally.class_counts is not None:
            classes = space.lookup(b_counts, space.put(tally.block.positions))
        return [expected_information(Margins.of(tally.cells), b, classes) - expected_information(z, b, classes)]

    return question.per_column(partner, measure, keeps_cells=True)[0]
