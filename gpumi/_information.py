"""The textbook quantities of the data as given."""

from __future__ import annotations

import math
from typing import Any

from gpumi._arrays import Array, call_scope
from gpumi._conditional import conditional_information
from gpumi._counting.question import Argument, Question
from gpumi._counting.tally import Tally
from gpumi._counting.variable import constant_variable
from gpumi._encoding.bin_edges import BinsArgument
from gpumi._engines.full_gpu import shares_gpu
from gpumi._inputs.options import Auto, Discrete, EngineName, Missing, Placement, check_choice, nats_per_unit
from gpumi._measures.entropy import CORRECTIONS, NORMALIZERS, Correction, Normalize, snap


@shares_gpu
def entropy(
    x: Any,
    *,
    base: float = math.e,
    discrete: Discrete = "auto",
    bins: BinsArgument = "auto",
    missing: Missing = "category",
    sample_weight: Any = None,
    device: str | None = None,
    engine: EngineName = "auto",
    n_jobs: int | None = None,
    progress: bool | Auto = "auto",
) -> Array:
    """Shannon entropy, H(x) = -sum p log p.

    A 1-D `x` gives a scalar, and a table one value for each column, in the namespace and on the device of `x`.
    The unit is nats, or bits with `base=2`. Missing values are one level of their own. A column that would be
    binned is refused unless `bins` or `discrete` says so, since its entropy is just log(bins).

    docs/api.md describes the keywords.

    >>> float(entropy(["heads", "tails"], base=2))
    1.0
    """
    arguments = [Argument("x", x, "entropy", discrete)]
    placement, unit = Placement(device, engine, n_jobs, progress), nats_per_unit(base)
    with call_scope():
        question = Question.prepare(arguments, placement, bins, missing, sample_weight)
        (values,) = question.per_column(constant_variable(question.job), lambda tally: [tally.entropies.x])
    return question.answer(values, unit)


@shares_gpu
def joint_entropy(
    x: Any,
    y: Any,
    *,
    base: float = math.e,
    discrete: Discrete = "auto",
    discrete_y: Discrete = "auto",
    bins: BinsArgument = "auto",
    missing: Missing = "category",
    sample_weight: Any = None,
    device: str | None = None,
    engine: EngineName = "auto",
    n_jobs: int | None = None,
    progress: bool | Auto = "auto",
) -> Array:
    """The entropy of the pair, H(x, y). Either argument may be a table; see `entropy`."""
    arguments = [Argument("x", x, "entropy", discrete), Argument("y", y, "entropy", discrete_y, "discrete_y")]
    placement, unit = Placement(device, engine, n_jobs, progress), nats_per_unit(base)
    with call_scope():
        question = Question.prepare(arguments, placement, bins, missing, sample_weight)
        (values,) = question.per_column(question.others[0], lambda tally: [tally.entropies.joint])
    return question.answer(values, unit)


@shares_gpu
def conditional_entropy(
    y: Any,
    given: Any,
    *,
    base: float = math.e,
    discrete: Discrete = "auto",
    discrete_y: Discrete = "auto",
    bins: BinsArgument = "auto",
    missing: Missing = "category",
    sample_weight: Any = None,
    device: str | None = None,
    engine: EngineName = "auto",
    n_jobs: int | None = None,
    progress: bool | Auto = "auto",
) -> Array:
    """What remains unknown of `y` once `given` is known, H(y | given) = H(given, y) - H(given).

    Either argument may be a table. `discrete` governs `given`, and `discrete_y` governs `y`; see `entropy`.
    """
    arguments = [
        Argument("given", given, "shared information", discrete),
        Argument("y", y, "entropy", discrete_y, "discrete_y"),
    ]
    placement, unit = Placement(device, engine, n_jobs, progress), nats_per_unit(base)
    with call_scope():
        question = Question.prepare(arguments, placement, bins, missing, sample_weight)

        def measure(tally: Tally) -> list[Array]:
            wide, narrow, joint = tally.entropies
            return [snap(joint - (narrow if question.wide_place else wide))]

        (values,) = question.per_column(question.others[0], measure)
    return question.answer(values, unit)


@shares_gpu
def mutual_info(
    x: Any,
    y: Any,
    *,
    given: Any = None,
    normalize: Normalize = None,
    correction: Correction = None,
    base: float = math.e,
    discrete: Discrete = "auto",
    discrete_y: Discrete = "auto",
    bins: BinsArgument = "auto",
    missing: Missing = "category",
    sample_weight: Any = None,
    device: str | None = None,
    engine: EngineName = "auto",
    n_jobs: int | None = None,
    progress: bool | Auto = "auto",
) -> Array:
    """Mutual information, I(x; y) = H(x) + H(y) - H(x, y), or I(x; y | given).

    One of `x`, `y` and `given` may be a table, which gives one value for each of its columns, in its namespace
    and on its device. The unit is nats, or bits with `base=2`. Whole numbers, strings and booleans are
    categories; other numbers are cut into equal-frequency bins; missing values are one level of their own.

    Parameters
    ----------
    given
        A condition. `discrete=True` applies to it too.
    normalize
        Divide by the "arithmetic" or "geometric" mean, the "min" or the "max" of the two entropies, by the
        "joint" entropy, or by that of "x" (gain ratio) or "y" (uncertainty coefficient). 0 / 0 gives 0.
    correction
        None gives the plug-in estimate. "miller_madow" removes its first-order bias. "chance" subtracts its
        mean under shuffled labels, which with `normalize` is adjusted mutual information. Corrected values
        can be negative.

    docs/api.md describes the other keywords.

    >>> float(mutual_info([0, 0, 1, 1], ["a", "a", "b", "b"], base=2))
    1.0
    """
    check_choice("normalize", normalize, NORMALIZERS)
    check_choice("correction", correction, CORRECTIONS)
    arguments = [
        Argument("x", x, "shared information", discrete),
        Argument("y", y, "shared information", discrete_y, "discrete_y"),
    ]
    if given is not None:
        arguments.append(Argument("given", given, "shared information", discrete is True or "auto"))
    placement, unit = Placement(device, engine, n_jobs, progress), nats_per_unit(base)
    with call_scope():
        question = Question.prepare(arguments, placement, bins, missing, sample_weight)
        if question.wide_place == 1 and normalize in ("x", "y"):
            normalize = "y" if normalize == "x" else "x"

        def measure(tally: Tally) -> list[Array]:
            entropies = tally.unbiased_entropies if correction == "miller_madow" else tally.entropies
            return [entropies.normalized(normalize, tally.expected if correction == "chance" else 0.0)]

        if given is None:
            (values,) = question.per_column(question.others[0], measure, keeps_cells=correction == "miller_madow")
        else:
            values = conditional_information(question, normalize, correction)
    return question.answer(values, 1 if normalize else unit)
