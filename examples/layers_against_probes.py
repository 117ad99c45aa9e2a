"""Finds the layer of a language model that knows the previous word best, by `rank_layers` and by logistic probes.

Needs PyTorch, scikit-learn and transformers, and downloads all-MiniLM-L6-v2 (90 MB). The text is Python's own help.
"""

import re
from collections import Counter
from pydoc_data.topics import topics

import torch
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from gpumi.torch import rank_layers, score_layers

MODEL = "sentence-transformers/all-MiniLM-L6-v2"
CLASSES = 20


def make_loader(tokenizer):
    """A token's label is the word before it, if that is a common one, and otherwise -100, which leaves it out."""
    text = " ".join(" ".join(topics.values()).split())
    sentences = sorted(set(re.findall(r"(?<=\. )[A-Z][a-z ,]{40,200}\.", text)))
    words = Counter(re.findall("[a-z]+", " ".join(sentences)))
    classes = torch.full((len(tokenizer),), -100)
    classes[tokenizer.convert_tokens_to_ids([word for word, _ in words.most_common(CLASSES)])] = torch.arange(CLASSES)
    loader = []
    for start in range(32):
        batch = tokenizer(sentences[start::32], padding=True, return_tensors="pt")
        batch["labels"] = classes[batch["input_ids"].roll(1, dims=1)]
        loader.append(batch)
    return loader


def probe_accuracy(model, loader, layer):
    """That of a logistic regression on the layer's output, for every fourth batch, which it has not seen."""
    outputs = []
    with torch.no_grad(), model.get_submodule(layer).register_forward_hook(lambda *call: outputs.append(call[2])):
        for batch in loader:
            model(**{key: value for key, value in batch.items() if key != "labels"})
    X = torch.cat([(each[0] if isinstance(each, tuple) else each).flatten(0, 1) for each in outputs])
    y = torch.cat([batch["labels"].flatten() for batch in loader])
    is_held = torch.cat([torch.full((batch["labels"].numel(),), at % 4 == 0) for at, batch in enumerate(loader)])
    train = (y >= 0) & ~is_held
    test = (y >= 0) & is_held
    probe = make_pipeline(StandardScaler(), LogisticRegression(C=0.1, max_iter=1000))
    return probe.fit(X[train].numpy(), y[train].numpy()).score(X[test].numpy(), y[test].numpy())


def compare(model, loader, layers):
    """For each layer: its score as a whole and its best unit's, in bits, and the probe's accuracy."""
    ranked = rank_layers(model, loader, layers, base=2, discrete_y=True)
    units = score_layers(model, loader, layers, base=2, discrete_y=True)
    return {name: (ranked[name].score, units[name].scores.max(), probe_accuracy(model, loader, name)) for name in units}


if __name__ == "__main__":
    from transformers import AutoModel, AutoTokenizer

    loader = make_loader(AutoTokenizer.from_pretrained(MODEL))
    found = compare(AutoModel.from_pretrained(MODEL).eval(), loader, ["embeddings", "encoder.layer.*"])
    print(f"{sum((batch['labels'] >= 0).sum() for batch in loader)} tokens")
    print("layer            rank_layers  best unit  probe")
    for name, (whole, unit, accuracy) in found.items():
        print(f"{name:16} {whole:11.2f} {unit:10.2f} {accuracy:6.1%}")
