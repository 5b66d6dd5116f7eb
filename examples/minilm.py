"""Embeds sentences with every linear layer on gemmd, then searches them there.

Requires a running daemon, and `pip install torch transformers`. Fails unless the
embeddings match the local model's and the search returns the expected sentence.
"""

import argparse

import gemmd
import gemmd.torch
import torch
from transformers import AutoModel, AutoTokenizer

MODEL = "sentence-transformers/all-MiniLM-L6-v2"
QUESTION = "What do pandas eat?"
SENTENCES = [
    "The train to Lyon leaves at nine.",
    "Bamboo makes up almost all of a giant panda's diet.",
    "A matrix product sums over the shared dimension.",
    "Polar bears hunt seals on the sea ice.",
]


@torch.inference_mode()
def embed_sentences(model: torch.nn.Module, sentences: list[str]) -> torch.Tensor:
    """Returns a unit vector for each sentence: the mean over its tokens."""
    tokenizer = AutoTokenizer.from_pretrained(MODEL)
    tokens = tokenizer(sentences, padding=True, return_tensors="pt")
    states = model(**tokens).last_hidden_state * tokens["attention_mask"][..., None]
    return torch.nn.functional.normalize(states.sum(dim=1))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--server", help="HOST:PORT")
    model = AutoModel.from_pretrained(MODEL).eval()
    local_embeddings = embed_sentences(model, SENTENCES)

    with gemmd.Client(parser.parse_args().server) as client:
        gemmd.torch.offload(model, client, "minilm/")
        layers = [x for x in model.modules() if isinstance(x, torch.nn.Linear)]
        assert all(isinstance(x.weight, gemmd.torch.RemoteTensor) for x in layers)
        remote_embeddings = embed_sentences(model, SENTENCES)
        max_difference = (remote_embeddings - local_embeddings).abs().max()
        print(f"Maximum absolute difference: {max_difference:.1e}")
        torch.testing.assert_close(
            remote_embeddings, local_embeddings, rtol=0, atol=1e-6
        )

        table = client.put("minilm-sentences", remote_embeddings)
        query = embed_sentences(model, [QUESTION])[0]
        scores, indices = client.top_k(query, table, k=2, trans_b=True)

    print(QUESTION)
    for score, index in zip(scores, indices, strict=True):
        print(f"  {score:.2f}  {SENTENCES[index]}")
    assert "Bamboo" in SENTENCES[indices[0]]


if __name__ == "__main__":
    main()
