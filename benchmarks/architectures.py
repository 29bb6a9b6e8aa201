#!/usr/bin/env python3
"""Export more architectures than the corpus has, to see whether their attention is recognized.

usage: architectures.py FOLDER [NAME ...]
needs: what corpus.py needs
"""

import torch
import transformers
from corpus import FirstOutput, export, image, main, pretrained, short_text, tokens
from torch import nn


def translation(batch, seq):
    return tokens(batch, seq) | {"decoder_input_ids": torch.randint(100, 1000, (batch, 8))}


def waveform(batch):
    return {"input_values": torch.randn(batch, 16000)}


def vectors(batch):
    return {"x": torch.randn(batch, 64, 256)}


def halved(model, names):
    return FirstOutput(model.half(), names)


def small(kind, config, attention, sample):
    """Two layers with random weights."""

    def build(path):
        settings = getattr(transformers, f"{kind}Config")(use_cache=False, **config)
        model = transformers.AutoModel.from_config(settings, attn_implementation=attention)
        inputs = sample()
        export(FirstOutput(model, list(inputs)), inputs, path)

    return build


def torch_encoder(path):
    layer = nn.TransformerEncoderLayer(256, 4, 1024, batch_first=True, activation="gelu")
    export(nn.TransformerEncoder(layer, 2, enable_nested_tensor=False), vectors(2), path)


DECODER = {"hidden_size": 256, "intermediate_size": 512, "num_hidden_layers": 2, "head_dim": 32}
DECODER |= {"num_attention_heads": 8, "num_key_value_heads": 2, "vocab_size": 1000}
BART = {"d_model": 256, "encoder_layers": 2, "decoder_layers": 2, "vocab_size": 1000}
TEXT = [(1, 32), (2, 256)]

MODELS = {
    "t5_eager_ts": (
        pretrained("google-t5/t5-small", "eager", lambda: translation(2, 32)),
        translation,
        TEXT,
    ),
    "bart_sdpa_dy": (small("Bart", BART, "sdpa", lambda: translation(2, 32)), translation, TEXT),
    "distilbert_half_dy": (
        pretrained("distilbert/distilbert-base-uncased", "sdpa", short_text, wrapper=halved),
        tokens,
        TEXT,
    ),
    "qwen3_half_dy": (
        small("Qwen3", DECODER | {"dtype": "float16"}, "eager", short_text),
        tokens,
        TEXT,
    ),
    "mpnet_eager_ts": (
        pretrained("sentence-transformers/all-mpnet-base-v2", "eager", short_text),
        tokens,
        TEXT,
    ),
    "vit_eager_dy": (
        pretrained("google/vit-base-patch16-224", "eager", lambda: image(2)),
        image,
        [(1,)],
    ),
    "wav2vec2_sdpa_ts": (
        pretrained("facebook/wav2vec2-base-960h", "sdpa", lambda: waveform(2)),
        waveform,
        [(1,)],
    ),
    "torch_encoder_ts": (torch_encoder, vectors, [(1,), (8,)]),
}

if __name__ == "__main__":
    main(MODELS)
