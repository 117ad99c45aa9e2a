"""--transpose and --labels."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import gpumi
from tests.command import expected


@pytest.fixture
def genes(rng, run):
    y = rng.choice(["ill", "well"], 40)
    levels = (rng.normal(size=(40, 3)) + (y == "ill")[:, None] * [0, 3, 1]).round(2)
    return pd.DataFrame(levels, index=[f"{each:03}" for each in range(7, 47)]).add_prefix("g").assign(y=y)


def test_features_in_rows(genes, scores):
    genes["note"] = np.where(genes["g2"] > 0, 'a, "b"', "c")
    for text in (genes.T.to_csv(index_label="gene"), genes.T.to_csv(index_label=False, sep="\t") + "\nthe end\n"):
        assert scores(text, "--transpose", target="y") == expected(genes, "y")
    described = genes.T.assign(symbol="TP53").to_csv()
    assert scores(described, "--transpose", "--ignore", "symbol,g0", target="y") == expected(genes.iloc[:, 1:], "y")


def test_numbers_as_names_or_no_names(genes, scores, refusal):
    genes[["y"]].to_csv("l.csv", index=False)
    masses, flags = genes.set_axis(["80.5", "12.25", "33.5", "y"], axis=1), ("--transpose", "--labels", "l.csv")
    rows = masses.drop(columns="y").T
    assert scores(rows.to_csv(), *flags, target="y") == expected(masses, "y")
    assert scores(rows.to_csv(index_label="mz"), *flags, "--header-rows", "1", target="y") == expected(masses, "y")
    bare = scores(rows.to_csv(header=False, index=False), *flags, "--no-header", target="y")
    assert bare == expected(genes.set_axis(["x0", "x1", "x2", "y"], axis=1), "y")
    assert "'Total'" in refusal(rows.rename(index={"33.5": "Total"}).to_csv(), *flags, target="y")


def test_stored_types_in_rows(genes, scores):
    genes["y"][::-1].to_csv("l.csv", index_label="sample")
    genes.drop(columns="y").T.to_parquet("t.parquet")
    assert scores(Path("t.parquet"), "--transpose", "--labels", "l.csv", target="y") == expected(genes, "y")


@pytest.mark.parametrize(
    ("ours", "theirs", "rename"),
    [
        ("sample", "sample", str),
        ("", "Patient ID", int),
        ("code", "code", int),
        ("run", "accession", "SRR{}".format),
        ("id", "", " s{} ".format),
    ],
)
def test_rows_are_matched_by_name(genes, run, scores, ours, theirs, rename):
    main = genes.drop(columns="y").rename(index=str if rename is int else lambda each: rename(each).strip())
    labels = pd.concat([genes[["y"]].iloc[3:], genes[["y"]].iloc[:1].set_axis(["999"])]).rename(index=rename)
    labels.assign(age=range(38))[::-1].to_csv("l.csv", index_label=theirs, sep=";")
    assert scores(main.to_csv(index_label=ours), "--labels", "l.csv", target="y") == expected(genes[3:], "y")
    heading = run(Path("data.csv"), "--labels", "l.csv", target="y")[1]
    assert "3 not in l.csv left out; 1 in l.csv without a match" in " ".join(heading.split())


def test_row_numbers_give_way_to_names(genes, scores):
    named = genes.rename(index="s{}".format).reset_index(names="sample")
    named[["sample", "y"]][::-1].reset_index(drop=True).to_csv("l.csv")
    assert scores(named.drop(columns="y").to_csv(), "--labels", "l.csv", target="y") == expected(genes, "y")


def test_rows_without_names_are_matched_by_position(genes, scores, refusal):
    np.save("t.npy", genes.drop(columns="y").to_numpy().T)
    genes[["y"]].to_csv("l.csv", index=False)
    want = expected(genes.set_axis(["x0", "x1", "x2", "y"], axis=1), "y")
    assert scores(Path("t.npy"), "--transpose", "--labels", "l.csv", target="y") == want
    assert "has 3 samples" in refusal(Path("t.npy"), "--labels", "l.csv", target="y")


def test_a_transposed_file_needs_its_names_first(genes, refusal):
    genes[["y"]].to_csv("l.csv", index_label="sample")
    turned = genes.drop(columns="y").T
    for frame in (turned, turned.assign(gene=turned.index)):
        assert "name the features" in refusal(frame.to_csv(index=False), "--transpose", "--labels", "l.csv", target="y")


def test_labels_that_do_not_fit(genes, refusal):
    main, labels = genes.drop(columns="y").to_csv(index_label="sample"), genes[["y"]]
    for frame, cause in [
        (labels.iloc[[0, 1, 1]], "'008' more than once"),
        (labels.rename(index="s{}".format), "'s007'"),
    ]:
        frame.to_csv("l.csv", index_label="sample")
        assert cause in refusal(main, "--labels", "l.csv", target="y")
    assert "l.csv names 'sample', 'y'" in refusal(main, "--labels", "l.csv", target="outcome")
    assert "overwrite" in refusal(main, "--labels", "l.csv", "--output", "l.csv", target="y")


def test_flags_reach_the_call(genes):
    table = genes.assign(code=np.arange(40) % 13 / 2, n=np.arange(40) % 3, site=np.arange(40) // 20)
    table.assign(g0=table["g0"].mask(table["g1"] > 2, -999)).to_csv("t.csv", index=False)
    data = gpumi.read("t.csv", na=-999, categories="code", given="site", frequency_weight="n")
    clean = table.assign(g0=table["g0"].mask(table["g1"] > 2)).drop(columns="n")
    want = gpumi.score_features(clean, "y", given="site", frequency_weight=table["n"], discrete=["code"])
    assert gpumi.score_features(data, "y").scores == pytest.approx(want.scores)
    with pytest.raises(TypeError, match="no flag 'header'"):
        gpumi.read("t.csv", header=None)


KEYS = {
    "words": lambda n: [f"S{at}" for at in range(n)],
    "counted from 1": lambda n: range(1, n + 1),
    "counted from 0": range,
    "padded": lambda n: [f"{at:04}" for at in range(n)],
    "told apart by zeros": lambda n: ["0" * (at % 2) + str(1 + at // 2) for at in range(n)],
    "long": lambda n: [2**60 + at for at in range(n)],
    "floats": lambda n: np.arange(n) + 5000.0,
    "dates": lambda n: pd.date_range("2024", periods=n),
}


def assert_joined(genes, labels="l.csv", path="t.csv", **flags):
    data = gpumi.read(path, labels=labels, **flags)
    result = gpumi.score_features(data, "y")
    assert result.n_rows == len(genes)
    assert dict(zip(result.names, result.scores, strict=True)) == expected(genes, "y")
    return data


@pytest.mark.parametrize("keys", KEYS)
@pytest.mark.parametrize("ending", ["csv", "parquet"])
@pytest.mark.parametrize("index", [False, True])
def test_any_column_that_both_files_have_is_the_key(genes, keys, ending, index):
    named = genes.reset_index(drop=True).assign(SEQN=KEYS[keys](40))
    named.drop(columns="y")[:38].to_csv("t.csv", index=index)
    labels = named[["y", "SEQN"]][3:].sample(frac=1, random_state=0).reset_index(drop=True).sort_values("y")
    getattr(labels, f"to_{ending}")(f"l.{ending}", index=index)
    assert_joined(genes[3:38], f"l.{ending}")


def test_zeros_that_tell_rows_apart_count_in_both_files(genes):
    named = genes.assign(code=KEYS["told apart by zeros"](40))
    named.drop(columns="y").to_csv("t.csv", index=False)
    named[["code", "y"]][1::2].to_csv("l.csv", index=False)
    assert_joined(genes[1::2])


@pytest.mark.parametrize("mark", ",. '")
@pytest.mark.parametrize("first", [901, 1001])
def test_a_key_that_a_spreadsheet_grouped_in_thousands(genes, mark, first):
    named = genes.assign(SEQN=first + 13 * np.arange(40))
    named.drop(columns="y").to_csv("t.csv", index=False)
    named["SEQN"] = [f"{each:,}".replace(",", mark) for each in named["SEQN"]]
    named[["SEQN", "y"]][::-1].to_csv("l.csv", index=False)
    if (mark, first) == (".", 1001):  # all read as fractions
        with pytest.raises(ValueError, match="row by row in 'SEQN'"):
            gpumi.read("t.csv", labels="l.csv")
    else:
        assert_joined(genes)


def test_files_that_share_few_samples_stop(genes):
    named = genes.reset_index(names="sample")
    named.drop(columns="y")[:25].to_csv("t.csv", index=False)
    named[["sample", "y"]][15:].to_csv("l.csv", index=False)
    with pytest.raises(ValueError, match=r"only 10 of the samples .* has '032' but not '007'"):
        gpumi.read("t.csv", labels="l.csv")
    assert_joined(genes[15:25], key="sample")
    named[["sample", "y"]][:0].to_csv("l.csv", index=False)
    with pytest.raises(ValueError, match=r"l\.csv has no row"):
        gpumi.read("t.csv", labels="l.csv")


def test_two_keys_that_disagree_stop(genes):
    named = genes.assign(well=np.arange(40) + 100, tube=[f"T{at}" for at in range(40)])
    named.drop(columns="y").to_csv("t.csv", index=False)
    named[["well", "tube", "y"]][::-1].assign(well=named["well"].to_numpy()).to_csv("l.csv", index=False)
    with pytest.raises(ValueError, match="--key"):
        gpumi.read("t.csv", labels="l.csv")
    assert_joined(genes, key="Tube", ignore="well")


@pytest.mark.parametrize("names", [["subject", "visit"], ["FID", "IID"]])
def test_two_columns_name_the_rows_together(genes, names):
    named = genes.assign(**dict(zip(names, np.divmod(np.arange(40), 4), strict=True)))[[*names, *genes]]
    named.drop(columns="y").to_csv("t.csv", index=False)
    named[[*names, "y"]].sample(frac=1, random_state=0).to_csv("l.csv", index=False)
    assert_joined(named[[*genes, *{"visit"}.intersection(names)]])


@pytest.mark.parametrize("shared", ["site", "g0"])
def test_a_shared_column_that_is_no_key_checks_the_order(genes, shared):
    genes["site"] = np.arange(40) % 3
    genes.drop(columns="y").to_csv("t.csv", index=False)
    genes[[shared, "y"]].to_csv("l.csv", index=False)
    assert assert_joined(genes).notes == ["l.csv matched by position"]
    genes[["y"]].assign(**{shared: genes[shared].to_numpy()[::-1]}).to_csv("l.csv", index=False)
    with pytest.raises(ValueError, match=f"row by row in '{shared}'"):
        gpumi.read("t.csv", labels="l.csv")
    assert_joined(genes, key="none")


@pytest.mark.parametrize("rows", [[*range(40), 5], [*range(39), 5]])
def test_a_repeated_number_is_no_reason_to_go_by_position(genes, rows):
    named = genes.assign(SEQN=range(1, 41))
    named.drop(columns="y").to_csv("t.csv", index=False)
    named[["SEQN", "y"]].iloc[rows].to_csv("l.csv", index=False)
    with pytest.raises(ValueError, match="'6' more than once"):
        gpumi.read("t.csv", labels="l.csv")


def test_row_numbers_are_a_key_unless_one_file_was_numbered_anew(genes):
    genes = genes.reset_index(drop=True)
    genes.drop(columns="y").to_csv("t.csv")
    genes["y"][5:].sample(frac=1, random_state=0).to_csv("l.csv")
    assert_joined(genes[5:])
    for index in (range(20), range(1, 41), [*range(0, 20, 2), *range(20, 50)]):
        genes["y"][: len(index)].set_axis(index).to_csv("l.csv")
        with pytest.raises(ValueError, match="numbered anew"):
            gpumi.read("t.csv", labels="l.csv")
    assert_joined(genes, key="none")


def test_several_files_of_labels(genes, scores, refusal):
    named = genes.assign(site=np.arange(40) % 2, age=np.arange(40) % 5).reset_index(names="sample")
    main = named[["sample", "g0", "g1", "g2"]].to_csv(index=False)
    named[["sample", "y", "age"]][:1:-1].to_csv("a.csv", index=False)
    named[["site", "age"]].to_csv("b.csv", index=False)
    want = expected(genes[2:], "y", given=named["site"][2:].to_numpy())
    named[["site"]].to_csv("c.csv", index=False)
    assert scores(main, "--labels", "a.csv", "--labels", "c.csv", "--given", "site", target="y") == want
    assert scores(main, "--labels", "b.csv", "--labels", "a.csv", "--given", "site", target="y") == want
    named[["site"]].assign(age=7).to_csv("b.csv", index=False)
    assert "differ in 'age'" in refusal(main, "--labels", "b.csv", "--labels", "a.csv", target="y")


@pytest.mark.parametrize("classes", [["ill", "well"], [-1, 1]])
def test_neither_file_has_a_header(genes, scores, classes):
    genes = genes.set_axis(["x0", "x1", "x2", "y"], axis=1).assign(y=np.where(genes["y"] == "ill", *classes))
    main = genes.iloc[:, :3].to_csv(sep=" ", header=False, index=False, lineterminator=" \n")
    flags = "--labels", "l.txt", "--no-header", "--sep", " "
    genes["y"].to_csv("l.txt", header=False, index=False)
    assert scores(main, *flags, target="y0") == expected(genes, "y")
    genes["y"].to_csv("l.txt", index=False)
    assert scores(main, *flags, target="y") == expected(genes, "y")


def test_a_lone_column_of_labels_keeps_the_places_of_its_gaps(genes):
    genes.drop(columns="y").to_csv("t.csv", index=False)
    genes["y"].mask(np.arange(40) == 0).to_csv("l.csv", index=False, na_rep="NA")
    assert_joined(genes[1:], target="y")
