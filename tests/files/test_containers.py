"""PLINK sets and AnnData, from Python and from the command."""

import tracemalloc
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import sparse

import gpumi

N, P = 203, 9
NAMES = [f"rs{each}" for each in range(P)]


def assert_same(got, want):
    assert list(got.names) == list(want.names)
    assert_allclose(got.scores, want.scores, atol=1e-12)


@pytest.fixture
def study(rng, run, monkeypatch):
    """Saves s.bed and s.cov. Only cases lack calls of rs7. Returns the samples that have a phenotype."""
    monkeypatch.setattr("gpumi._inputs.on_disk._BLOCK_ELEMENTS", 4 * N)
    G, pop = rng.binomial(2, 0.4, (N, P)).astype(float), rng.integers(0, 2, N)
    ill = rng.random(N) < 0.1 + 0.35 * G[:, 3]
    G[ill & (rng.random(N) < 0.6), 7] = np.nan
    phenotype = np.r_[-9, 0, 1 + ill[2:]]
    ids = pd.DataFrame({"FID": [f"f{each // 2}" for each in range(N)], "IID": np.arange(N) % 2})
    properties = {"fid": ids["FID"], "iid": ids["IID"], "pheno": phenotype, "sid": NAMES}
    pytest.importorskip("bed_reader").to_bed("s.bed", G, {key: list(each) for key, each in properties.items()})
    ids.assign(pop=pop, status=phenotype).sample(frac=1, random_state=0).to_csv("s.cov", sep=" ", index=False)
    return pd.DataFrame(G[2:], columns=NAMES), ill[2:], pop[2:]


def test_every_job_drops_missing_calls(study):
    (G, ill, pop), data = study, gpumi.read("s.bed", labels="s.cov")
    assert len(data.X.blocks) == 3
    for job in (gpumi.score_features, gpumi.select_features, lambda *data, **more: gpumi.top_pairs(*data, 3, **more)):
        assert_same(job(data, "phenotype", given="pop"), job(G, ill, given=pop, missing="drop"))
    assert_same(gpumi.score_features(data, "phenotype", missing="category"), gpumi.score_features(G, ill))
    assert gpumi.explain(data, "phenotype", "rs7").rows.sum() == G["rs7"].count()


def test_other_calls_take_genotypes(study):
    (G, ill, _), data = study, gpumi.read("s.bed", target="phenotype", ignore="rs1")
    G = G.drop(columns="rs1")
    assert data.shape == G.shape
    assert data.notes == ["2 without 'phenotype' left out"]
    for call in (gpumi.entropy, gpumi.mutual_info_matrix, gpumi.joint, gpumi.discretize):
        assert_allclose(call(data), call(G), atol=1e-12)
    assert_same(gpumi.Accumulator().update(data, "phenotype").scores(), gpumi.score_features(G, ill))


@pytest.mark.parametrize("buffer_rows", [None, 50])
def test_an_accumulator_takes_a_set_that_is_one_block(study, monkeypatch, buffer_rows):
    G, ill, _ = study
    monkeypatch.setattr("gpumi._inputs.on_disk._BLOCK_ELEMENTS", N * P)
    accumulator = gpumi.Accumulator(buffer_rows=buffer_rows).update(gpumi.read("s.bed"), "phenotype")
    assert_same(accumulator.scores(), gpumi.score_features(G, ill))


def test_selection_from_a_set_larger_than_memory_is_refused(study, monkeypatch):
    monkeypatch.setattr("gpumi._machine.usable_memory", lambda: N * P)
    with pytest.raises(MemoryError, match="score the columns first"):
        gpumi.select_features(gpumi.read("s.bed"), "phenotype")


def test_the_command_on_genotypes(study, scores, refusal, run):
    G, ill, pop = study
    want = gpumi.score_features(G, ill, given=pop, missing="drop").scores
    flags = "--labels", "s.cov", "--given", "pop"
    assert_allclose(pd.Series(scores(Path("s.bed"), *flags, target="phenotype"))[NAMES], want, atol=1e-12)
    assert "--na 0" in refusal(Path("s.bed"), *flags, target="status")
    assert run(Path("s.bed"), "--output", "r.html", target="phenotype")[0] == 0
    assert "rs3" in Path("r.html").read_text(encoding="utf-8")
    Path("s.dat").write_bytes(Path("s.bed").read_bytes())
    assert "binary" in refusal(Path("s.dat"))
    Path("s.bed").write_bytes(Path("s.bed").read_bytes()[:-1])
    assert "s.bed has 461 bytes" in refusal(Path("s.bed"), target="phenotype")
    Path("s.fam").unlink()
    assert "s.fam" in refusal(Path("s.bed"), target="phenotype")


def test_a_file_of_phenotypes_and_one_of_covariates(study):
    G, ill, pop = study
    both = pd.read_csv("s.cov", sep=" ")
    both[["FID", "IID", "pop"]].rename(columns={"FID": "#FID"}).to_csv("a.cov", sep="\t", index=False)
    both[["FID", "IID", "status"]][::-1].to_csv("a.phe", sep=" ", index=False)
    data = gpumi.read("s.bed", labels=["a.phe", "a.cov"], target="status", na=0)
    assert_same(
        gpumi.score_features(data, "status", given="pop"), gpumi.score_features(G, ill, given=pop, missing="drop")
    )
    assert gpumi.read("s.bed", labels="a.phe", na=0).annotations["status"].count() == len(G)
    both[["FID", "IID", "pop"]].to_csv("a.cov", sep=" ", index=False, header=False)
    bare = gpumi.read("s.bed", labels="a.cov", no_header=True, sep=" ", target="phenotype")
    assert list(bare.annotations["x2"]) == list(pop)


def write_set(chromosomes, sexes, names=None, separator="\t"):
    """Saves t.bed, with a variant on each chromosome and a sample of each sex."""
    pytest.importorskip("bed_reader").to_bed("t.bed", np.zeros((len(sexes), len(chromosomes)), "int8"))
    names = names or [f"rs{at}" for at in range(len(chromosomes))]
    variants = zip(chromosomes, names, strict=True)
    Path("t.bim").write_text("".join(f"{on} {name} 0 77 {name} G\n" for on, name in variants).replace(" ", separator))
    Path("t.fam").write_text("".join(f"f s#{at} 0 0 {sex} {1 + at % 2}\n" for at, sex in enumerate(sexes)))


@pytest.mark.parametrize(
    ("chromosome", "sexes", "held"),
    [
        *((each, "1 2 0", ("sex",)) for each in ("X", "Y", "23", "24", "chrX", "x")),
        *((each, "1 2 0", ()) for each in ("22", "XY", "25", "PAR1", "MT")),
        *(("X", each, ()) for each in ("2 2 2", "0 0 0", "1 1 9")),
    ],
)
def test_sex_is_marked_as_a_covariate_of_variants_on_x_or_y(run, chromosome, sexes, held):
    write_set(["1", chromosome], sexes.split())
    assert gpumi.read("t.bed").default_given == held
    assert gpumi.read("t.bed", ignore="sex").default_given == ()


@pytest.mark.parametrize("separator", ["\t", " "])
def test_other_codes_of_sex_are_unknown(run, separator):
    write_set(["1", "2"], ["1", "2", "M", "f", "0", "9", "-9", "NA"], ["NA", "."], separator)
    data = gpumi.read("t.bed")
    assert_allclose(data.annotations["sex"], [1, 2, 1, 2, *[np.nan] * 4])
    assert data.names == ["NA", "2:77"]


def test_one_long_allele_or_name_costs_only_its_own_length(run):
    write_set(["1"] * 5000, "1212", ["A" * 2000, *(f"rs{at}" for at in range(1, 5000))])
    gpumi.read("t.bed")
    tracemalloc.start()
    gpumi.read("t.bed")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 5000 * 2000 / 2


@pytest.mark.parametrize("stored", [sparse.csr_matrix, np.asarray])
def test_anndata(rng, scores, refusal, stored):
    anndata = pytest.importorskip("anndata")
    kind, batch, names = rng.choice(["B", "T"], 80), rng.integers(0, 2, 80), ["kind", "g1", "g2"]
    counts = rng.poisson(0.5 + (kind == "B")[:, None] * [0, 2, 0]).astype(np.float32)
    obs = pd.DataFrame({"kind": kind, "batch": batch}, index=[f"c{each}" for each in range(80)])
    cells = anndata.AnnData(stored(counts), obs, pd.DataFrame(index=names), layers={"seen": stored(np.sign(counts))})
    with anndata.settings.override(allow_write_nullable_strings=True):
        cells.write_h5ad("c.h5ad")
    want = gpumi.score_features(counts, kind, given=batch, names=names)
    for each in (cells, anndata.read_h5ad("c.h5ad", backed="r"), gpumi.read("c.h5ad")):
        assert_same(gpumi.score_features(each, "kind", given=["batch"]), want)
    with pytest.raises(TypeError, match="to_df"):
        gpumi.mutual_info_from_counts(cells)
    assert gpumi.read("c.h5ad").X.blocks[0].is_sparse == sparse.issparse(cells.X)
    seen = scores(Path("c.h5ad"), "--layer", "seen", target="Kind")
    assert_allclose(pd.Series(seen)[names], gpumi.score_features(counts > 0, kind).scores, atol=1e-12)
    assert "'seen'" in refusal(Path("c.h5ad"), "--layer", "sen", target="kind")


@pytest.mark.parametrize("stored", [sparse.csr_matrix, np.asarray])
def test_only_the_wanted_matrix_of_an_h5ad_file_is_loaded(rng, run, stored):
    anndata = pytest.importorskip("anndata")
    counts, large = rng.poisson(0.01, (500, 400)).astype(np.int8), stored(rng.random((500, 400)))
    layers = {"counts": stored(counts), "scaled": large}
    cells = anndata.AnnData(large, layers=layers, obsp={"graph": rng.random((500, 500))})
    cells.raw = anndata.AnnData(stored(counts[:, :7]))
    with anndata.settings.override(allow_write_nullable_strings=True):
        cells.write_h5ad("c.h5ad")
    assert_allclose(gpumi.entropy(gpumi.read("c.h5ad", layer="raw")), gpumi.entropy(counts[:, :7]), atol=1e-12)
    tracemalloc.start()
    data = gpumi.read("c.h5ad", layer="counts")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 500 * 400 * 8
    assert_allclose(gpumi.entropy(data), gpumi.entropy(counts), atol=1e-12)


@pytest.mark.parametrize("stored_as", [sparse.csr_array, sparse.csc_array])
def test_the_depth_of_cells_is_the_same_however_they_are_stored(rng, stored_as):
    anndata = pytest.importorskip("anndata")
    depth = rng.lognormal(0, 0.5, 300)
    X = rng.poisson(depth[:, None], (300, 120)).astype(np.float32)
    y = depth > 1
    dense = gpumi.score_features(anndata.AnnData(X), y)
    assert "held fixed: detected genes" in str(dense)
    assert_allclose(gpumi.score_features(anndata.AnnData(stored_as(X)), y).scores, dense.scores, atol=1e-9)
    assert "held fixed" not in str(gpumi.score_features(anndata.AnnData(stored_as(X - 1)), y))
