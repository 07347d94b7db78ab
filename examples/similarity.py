"""Compare the meaning of sentences, with the MiniLM encoder from Hugging Face."""

import argparse

from huggingface_hub import hf_hub_download
from safetensors.numpy import load_file
from tokenizers import Padding, Tokenizer, Truncation

import piragua as paddle
from piragua import nn

MODEL = "sentence-transformers/all-MiniLM-L6-v2"
WIDTH, LAYERS, LONGEST = 384, 6, 256
SENTENCES = [
    "The cat sleeps on the sofa.",
    "A kitten is napping on the couch.",
    "Interest rates rose again in March.",
    "Borrowing got dearer this spring.",
]
# Parts of our parameters' names, and what the published file has for them.
PUBLISHED = {
    "layers": "layer",
    "self_attn.q_proj": "attention.self.query",
    "self_attn.k_proj": "attention.self.key",
    "self_attn.v_proj": "attention.self.value",
    "self_attn.out_proj": "attention.output.dense",
    "norm1": "attention.output.LayerNorm",
    "linear1": "intermediate.dense",
    "linear2": "output.dense",
    "norm2": "output.LayerNorm",
    "words": "embeddings.word_embeddings",
    "places": "embeddings.position_embeddings",
    "segments": "embeddings.token_type_embeddings",
    "first_norm": "embeddings.LayerNorm",
}


class MiniLM(nn.Layer):
    """A small BERT whose outputs, averaged over the tokens, stand for the sentence."""

    def __init__(self):
        super().__init__()
        self.words, self.places, self.segments = (nn.Embedding(n, WIDTH) for n in (30522, 512, 2))
        self.first_norm = nn.LayerNorm(WIDTH, 1e-12)
        layer = nn.TransformerEncoderLayer(WIDTH, 12, 4 * WIDTH, 0, "gelu", layer_norm_eps=1e-12)
        self.encoder = nn.TransformerEncoder(layer, LAYERS)

    def forward(self, ids, is_token):
        """Return a vector for each row of `ids`, leaving out the padding."""
        x = self.words(ids) + self.places.weight[: ids.shape[1]] + self.segments.weight[0]
        x = self.encoder(self.first_norm(x), is_token[:, None, None])
        shares = is_token.astype("float32").unsqueeze(2)
        return (x * shares).sum(1) / shares.sum(1)


def pretrained():
    """Return the model with its published weights."""
    model, weights = MiniLM(), load_file(hf_hub_download(MODEL, "model.safetensors"))
    for name, parameter in model.named_parameters():
        for ours, theirs in PUBLISHED.items():
            name = name.replace(ours, theirs)
        # PyTorch holds a linear layer's weight as [out, in].
        parameter.set_value(weights[name].T if name.startswith("encoder") else weights[name])
    return model.eval()


def similarities(sentences):
    """Return the cosine of each pair of sentences."""
    tokenizer = Tokenizer.from_pretrained(MODEL)
    tokenizer.padding, tokenizer.truncation = Padding(), Truncation(LONGEST)
    encoded = tokenizer.compile().encode_batch(sentences)
    ids = paddle.to_tensor([each.ids for each in encoded])
    is_token = paddle.to_tensor([each.attention_mask for each in encoded], "bool")
    with paddle.no_grad():
        vectors = pretrained()(ids, is_token)
    return nn.CosineSimilarity(axis=2)(vectors[:, None], vectors[None]).numpy()


def main():
    """Print each sentence after its similarity to all of them."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sentences", nargs="*", default=SENTENCES)
    sentences = parser.parse_args().sentences
    for row, sentence in zip(similarities(sentences), sentences, strict=True):
        print(*(f"{cosine:7.4f}" for cosine in row), "", sentence)


if __name__ == "__main__":
    main()
