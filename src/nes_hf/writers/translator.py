"""Any transformers translation model, and the usual one for a language."""

from collections.abc import Iterable, Sequence
from typing import Any

import langcodes
import regex
import torch
from transformers import AutoConfig, AutoModelForCausalLM, AutoModelForSeq2SeqLM, AutoTokenizer

from nes_hf.modeling.errors import NesError, loading
from nes_hf.modeling.hardware import choose_device, onednn_matmul
from nes_hf.modeling.hub import auto_options, split_revision
from nes_hf.parsing.language_tags import base_of, name_of, other_language

BEAMS, BATCH, MOST_REMEMBERED = 4, 16, 20_000
# Three sentences, by whose translation a model shows which language it writes.
PROBE = ("A woman is reading a book in the garden.", "Two dogs are running through the snow.", "The old bridge is red.")
_LANGUAGE_TOKEN = regex.compile(r"(?:__|>>|<2)?([a-z]{2,3}(?:_[A-Z][a-z]{3})?)(?:_[A-Z]{2})?(?:__|<<|>)?")
_T5 = dict.fromkeys(("de", "fr", "ro"), "google-t5/t5-base")
_OPUS = "af ar bg ca cs cy da el es et eu fi ga gl he hi hu id is it mk nl ru sk sq sv uk ur vi zh"
_OPUS_BIG = "lt lv pt tr"
DEFAULTS = (
    _T5
    | {code: f"Helsinki-NLP/opus-mt-en-{code}" for code in _OPUS.split()}
    | {code: f"Helsinki-NLP/opus-mt-tc-big-en-{code}" for code in _OPUS_BIG.split()}
    | dict.fromkeys(("hr", "pl", "sl"), "Helsinki-NLP/opus-mt-en-sla")
    | dict.fromkeys(("bn", "fa", "ja", "ko", "ms", "nb", "no", "sr", "sw", "ta", "th"), "facebook/m2m100_418M")
)


def default_translator(source: str, target: str) -> str:
    """Return the model that translates between two languages unless another is named."""
    if base_of(source) != "en" or base_of(target) not in DEFAULTS:
        raise NesError(
            f"There is no default translator from {name_of(source)} to {name_of(target)}. Name one with --translator, "
            "such as facebook/m2m100_418M."
        )
    return DEFAULTS[base_of(target)]


def language_token(tag: str, tokens: Iterable[str]) -> str | None:
    """Return the token by which a model of many languages is told one, such as deu_Latn, __de__ or >>deu<<."""
    found = ((token, _LANGUAGE_TOKEN.fullmatch(token)) for token in tokens)
    codes = {
        code[1]: token for token, code in found if code and not token.isalpha() and langcodes.tag_is_valid(code[1])
    }
    # Models differ in whether they name Chinese or Mandarin, and Arabic or its standard form.
    codes = {langcodes.standardize_tag(code, macro=True): token for code, token in codes.items()}
    wanted = ("nb", "no") if base_of(tag) in ("nb", "no") else (base_of(tag),)  # both are written for Bokmål
    own = [code for code in codes if base_of(code) in wanted]
    return codes[min(own, key=lambda code: langcodes.tag_distance(tag, code))] if own else None


class Translator:
    """A transformers model that translates from one language into another. It refuses a language that it lacks."""

    def __init__(self, name: str | None, source: str, target: str, device: str = "auto") -> None:
        self.name, self.source, self.target = name or default_translator(source, target), source, target
        repository, hub = split_revision(self.name, {})
        with loading(f"the translator {self.name} (--translator names another)"):
            self.tokenizer = AutoTokenizer.from_pretrained(repository, **auto_options(hub))
            config = AutoConfig.from_pretrained(repository, **auto_options(hub))
            if not (config.is_encoder_decoder or self.tokenizer.chat_template):
                raise NesError(f"{self.name} is a {config.model_type} model, which does not translate.")
            kind = AutoModelForSeq2SeqLM if config.is_encoder_decoder else AutoModelForCausalLM
            self.model = kind.from_pretrained(repository, dtype=torch.float32, **auto_options(hub))
        self.model.to(choose_device(device)).eval()
        self._done: dict[str, list[str]] = {}
        self._opening, self._forced = self._instruction()
        if base_of(source) == "en" and (other := other_language(" ".join(beams[0] for beams in self(PROBE)), target)):
            raise NesError(
                f"{self.name} wrote {name_of(other)} when it was asked for {name_of(target)}. "
                "Name another model with --translator."
            )

    def _instruction(self) -> tuple[str, dict[str, Any]]:
        """How the model is told the languages: by text before each input, or by arguments of generation."""
        tokenizer, config, names = self.tokenizer, self.model.config, (name_of(self.source), name_of(self.target))
        if not config.is_encoder_decoder:
            return "Translate this from {} to {}. Answer with the translation alone.\n\n".format(*names), {}
        tokens = [*getattr(tokenizer, "lang_code_to_token", {}).values(), *tokenizer.all_special_tokens]
        tokens += [token for token in tokenizer.get_vocab() if token.startswith((">>", "<2"))]
        if hasattr(tokenizer, "src_lang"):  # M2M-100, NLLB and mBART
            source, target = (language_token(tag, tokens) for tag in (self.source, self.target))
            if not (source and target):
                raise NesError(f"{self.name} does not translate {names[0]} to {names[1]}. Give another --translator.")
            tokenizer.src_lang = source.strip("_")
            return "", {"forced_bos_token_id": tokenizer.convert_tokens_to_ids(target)}
        if token := language_token(self.target, tokens):  # Marian's models of several languages, and MADLAD
            return f"{token} ", {}
        return "translate {} to {}: ".format(*names) * config.model_type.endswith("t5"), {}

    @torch.no_grad()
    def _translate(self, texts: Sequence[str]) -> list[list[str]]:
        tokenizer, is_chat = self.tokenizer, not self.model.config.is_encoder_decoder
        asked = [self._opening + text for text in texts]
        if is_chat:
            chats = [[{"role": "user", "content": text}] for text in asked]
            asked = tokenizer.apply_chat_template(chats, add_generation_prompt=True, tokenize=False)
            tokenizer.pad_token, tokenizer.padding_side = tokenizer.pad_token or tokenizer.eos_token, "left"
        inputs = tokenizer(asked, padding=True, add_special_tokens=not is_chat, return_tensors="pt")
        length, device = inputs["input_ids"].shape[1], self.model.device
        settings: dict[str, Any] = {"num_beams": BEAMS, "num_return_sequences": BEAMS, "do_sample": False}
        settings |= {"max_length": None, "max_new_tokens": 8 + 3 * length}
        with onednn_matmul(device, torch.float32):
            ids = self.model.generate(**inputs.to(device), **settings, **self._forced)
        written = tokenizer.batch_decode(ids[:, length * is_chat :], skip_special_tokens=True)
        return [
            [" ".join(text.split()) for text in written[row : row + BEAMS]] for row in range(0, len(written), BEAMS)
        ]

    def __call__(self, texts: Sequence[str]) -> list[list[str]]:
        """Return a few translations of each sentence, the likeliest first."""
        if len(self._done) > MOST_REMEMBERED:
            self._done.clear()
        new = sorted((text for text in dict.fromkeys(texts) if text not in self._done), key=len)
        for start in range(0, len(new), BATCH):
            self._done.update(zip(batch := new[start : start + BATCH], self._translate(batch), strict=True))
        return [self._done[text] for text in texts]
