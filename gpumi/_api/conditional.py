"""Conditional mutual information, by the chain rule."""

from __future__ import annotations

from gpumi._api.arguments import Arguments
from gpumi._arrays import Array
from gpumi._counting.targets import within
from gpumi._statistics.entropy import Correction, Entropies, Normalize, snap
from gpumi._statistics.margins import Margins
from gpumi._statistics.null import expected_for_each
from gpumi._statistics.sums import Sums


def conditional_information(arguments: Arguments, normalize: Normalize, correction: Correction) -> Array:
    """I(a; b | z), where a is the wide argument unless z is. Chance shuffles b."""
    first, second = arguments.targets()
    z_is_wide = arguments.wide_place == 2
    b, partner = (second, first) if z_is_wide else (first, second)
    with_b = Entropies(*arguments.measure(second, lambda sums: sums.entropies(correction), correction))
    b_counts = None
    if correction == "chance" and arguments.call.keywords.missing == "drop":
        (b_counts,) = arguments.measure(b, lambda sums: [sums.space.cast(sums.classes, "float64")])

    def measure(sums: Sums) -> list[Array]:
        assert sums.by_stratum is not None
        assert sums.target.stratum_of is not None
        z = sums.margins if z_is_wide else Margins.of(sums.space.sum_runs(sums.classes, sums.target.stratum_of))
        margins = [array for each in (sums.by_stratum.margins, z) for array in each.stackable()]
        return [*sums.entropies(correction)[1:], sums.by_stratum.entropies(correction).x, *margins]

    both, all_three, with_partner, *margins = arguments.measure(within(arguments.call, b, partner), measure, correction)
    z, bz = (with_b.x, with_b.joint) if z_is_wide else (with_b.y, both)
    given_z = Entropies(snap(with_partner - z), snap(bz - z), snap(all_three - z))
    if correction != "chance":
        return given_z.normalized(normalize)
    together, alone = (
        b.null.expected(each) if b_counts is None else expected_for_each(each, b_counts)
        for each in (Margins(*margins[:2]), Margins(*margins[2:]))
    )
    return given_z.normalized(normalize, together - alone)
