"""An untrained model from its named parts."""

import json
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from tokenizers import ByteLevelBPETokenizer
from transformers import AutoConfig, AutoTokenizer, GPT2LMHeadModel, GPT2Tokenizer

from nes_hf.features.embedding import embed_captions
from nes_hf.modeling.configuration_nes import NesConfig
from nes_hf.modeling.encoders import Encoder
from nes_hf.modeling.english import ENGLISH
from nes_hf.modeling.errors import NesError, loading
from nes_hf.modeling.hub import split_revision
from nes_hf.modeling.language import Language
from nes_hf.modeling.memory import Memory
from nes_hf.modeling.modeling_nes import NesModel
from nes_hf.modeling.parts import Parts
from nes_hf.modeling.terms import UNSPACED, TermList, Vocabulary

NARROW_POSITIONS, TOKEN_DEVIATION = 256, 0.04
END, LEARNED_TOKENS = "<|endoftext|>", 8192
NEEDS_PRETRAINED = "lora_rank needs a pretrained decoder: set decoder_width and decoder_layers to null."
SHAPE = ("vocab_size", "n_positions", "n_embd", "n_layer", "n_head", "n_inner", "activation_function")


def open_decoder(name: str) -> tuple[GPT2LMHeadModel, GPT2Tokenizer]:
    """Return a pretrained GPT-2 and its tokenizer."""
    repository, hub = split_revision(name, {})
    with loading(f"the decoder {name}"):
        if (kind := AutoConfig.from_pretrained(repository, **hub).model_type) != "gpt2":
            raise NesError(f"The decoder must be a GPT-2 model, and {name} is a {kind} model.")
        return GPT2LMHeadModel.from_pretrained(repository, **hub), AutoTokenizer.from_pretrained(repository, **hub)


def cut_tokenizer(tokenizer: GPT2Tokenizer, texts: Sequence[str], size: int) -> tuple[GPT2Tokenizer, list[int]]:
    """Return a tokenizer of about `size` tokens, and their ids in the whole one.

    It keeps every byte, and with each token the merges that build it. So the texts' common words split as before,
    and any other text can still be written.
    """
    model = json.loads(tokenizer.backend_tokenizer.to_str())["model"]
    vocabulary, pieces = model["vocab"], {left + right: (left, right) for left, right in model["merges"]}
    kept = {token for token in vocabulary if token not in pieces}

    def keep(token: str) -> None:
        if token not in kept:
            kept.add(token)
            for piece in pieces[token]:
                keep(piece)

    counts = Counter(token for row in tokenizer(list(texts), verbose=False)["input_ids"] for token in row)
    common = tokenizer.convert_ids_to_tokens([token for token, _ in counts.most_common()])
    for token in (token for token in [*common, *pieces] if token in vocabulary):
        if len(kept) < size:
            keep(token)
    tokens = sorted(kept, key=vocabulary.get)
    merges = [pair for token, pair in pieces.items() if token in kept]
    end = dict.fromkeys(("unk_token", "bos_token", "eos_token"), tokenizer.eos_token)
    cut = GPT2Tokenizer(vocab={token: row for row, token in enumerate(tokens)}, merges=merges, **end)
    return cut, tokenizer.convert_tokens_to_ids(cut.convert_ids_to_tokens(list(range(len(cut)))))


def learn_tokenizer(texts: Sequence[str], size: int) -> GPT2Tokenizer:
    """Return a GPT-2 tokenizer of up to `size` tokens. In a script without spaces, no token joins two characters."""
    learner = ByteLevelBPETokenizer()
    parts = (part for text in texts for part in UNSPACED.sub("\0\\g<0>\0", text).split("\0"))
    learner.train_from_iterator(parts, size, special_tokens=[END], show_progress=False)
    model = json.loads(learner.to_str())["model"]
    return GPT2Tokenizer(vocab=model["vocab"], merges=list(map(tuple, model["merges"])))


def _narrow_shape(width: int) -> dict[str, Any]:
    heads = next(count for count in range(max(1, width // 64), 0, -1) if width % count == 0)
    return {"n_embd": width, "n_head": heads, "n_inner": None, "n_positions": NARROW_POSITIONS}


def _new_decoder(config: NesConfig, tokens: int) -> tuple[dict[str, Any], dict[str, torch.Tensor]]:
    """The shape of a decoder that owes nothing to a pretrained one, and its token embeddings."""
    if config.lora_rank or not config.decoder_width:
        raise NesError(NEEDS_PRETRAINED)
    shape = _narrow_shape(config.decoder_width) | {"vocab_size": tokens, "n_layer": config.decoder_layers or 4}
    return shape, {"transformer.wte.weight": TOKEN_DEVIATION * torch.randn(tokens, config.decoder_width)}


def _fit_decoder(
    config: NesConfig, base: GPT2LMHeadModel, rows: list[int]
) -> tuple[dict[str, Any], dict[str, torch.Tensor]]:
    """The decoder's shape, and the pretrained weights that fit it."""
    shape = {name: getattr(base.config, name) for name in SHAPE} | {"vocab_size": len(rows)}
    weights, tokens = base.state_dict(), base.transformer.wte.weight.detach()[rows]
    shape["n_layer"] = config.decoder_layers or shape["n_layer"]
    if (width := config.decoder_width or shape["n_embd"]) < shape["n_embd"]:
        shape |= _narrow_shape(width)
        centred = tokens - tokens.mean(0)
        tokens = centred @ torch.linalg.eigh(centred.T @ centred).eigenvectors[:, -width:]
        weights, tokens = {}, tokens * (TOKEN_DEVIATION / tokens.std())
    if config.lora_rank and shape["activation_function"] == "gelu_new":
        shape["activation_function"] = "gelu"  # within 0.001 of it, and on a CPU several times as quick
    if config.lora_rank and (not weights or shape["n_layer"] > base.config.n_layer):
        raise NesError(NEEDS_PRETRAINED)
    return shape, weights | {"transformer.wte.weight": tokens, "lm_head.weight": tokens}


def make_vocabulary(terms: TermList, config: NesConfig, encoder: Encoder) -> Vocabulary:
    """Return the terms with their cached embeddings."""
    return Vocabulary(terms, config.entity_templates, lambda texts: embed_captions(encoder, texts, exact=True).float())


def assemble(
    config: NesConfig,
    encoders: tuple[Encoder, Encoder],
    decoder: tuple[GPT2LMHeadModel, GPT2Tokenizer] | None,
    terms: TermList,
    captions: Sequence[str],
    language: Language = ENGLISH,
) -> NesModel:
    """Return an untrained model without a datastore. `captions` decide its tokens, unless it keeps all a decoder's."""
    texts = [*captions, *(config.prompt_template.replace("{}", f"{term}, something") for term in terms.forms)]
    if decoder:
        base, tokenizer = decoder
        rows = list(range(base.config.vocab_size))
        if config.vocabulary_size:
            tokenizer, rows = cut_tokenizer(tokenizer, texts, config.vocabulary_size)
        shape, weights = _fit_decoder(config, base, rows)
    else:
        tokenizer = learn_tokenizer(texts, config.vocabulary_size or LEARNED_TOKENS)
        shape, weights = _new_decoder(config, len(tokenizer))
    config.decoder_config = shape | dict.fromkeys(("bos_token_id", "eos_token_id"), tokenizer.eos_token_id)
    config.feature_width = encoders[0].width
    if not decoder or Path(config.decoder).is_dir():
        config.decoder = ""  # a local decoder is saved whole, adapter or not
    model = NesModel(config)
    model.decoder.load_state_dict(weights, strict=False)
    memory = Memory(model.config, encoders[0], make_vocabulary(terms, config, encoders[0]), language=language)
    model.parts = Parts(*encoders, tokenizer, memory)
    if not language.is_english:  # which may take many more tokens to say the same
        lengths = sorted(map(len, model.processor.encode(captions[:: len(captions) // 2000 + 1])))
        usual = min(lengths[int(0.98 * len(lengths))], model.decoder.config.n_positions // 2)
        model.generation_config.max_new_tokens = max(model.generation_config.max_new_tokens, usual)
    return model
