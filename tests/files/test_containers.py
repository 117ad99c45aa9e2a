"""PLINK sets and AnnData, from Python and from the command."""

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


def test_selection_from_a_set_larger_than_memory_is_refused(study, monkeypatch):
    monkeypatch.setattr("gpumi._memory.usable_memory", lambda: N * P)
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
