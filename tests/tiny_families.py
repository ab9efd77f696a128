"""A tiny random model of each family of image-text-to-text models, with that family's own processor."""

import tiny
import torch
import transformers as tf
from tiny import SMALL

VISION = {"image_size": 16, "patch_size": 4, "initializer_range": 0.3, **SMALL}
SQUARE = {"height": 16, "width": 16}
END_OF_TURN = "<end_of_turn>"


def _tokenizer(**named):
    words = tiny.gpt2_tokenizer()
    special = {"bos_token": "<bos>", "eos_token": words.eos_token, "pad_token": "<pad>"}
    tokenizer = tf.TokenizersBackend(tokenizer_object=words.backend_tokenizer, extra_special_tokens=named, **special)
    tokenizer.add_tokens([END_OF_TURN], special_tokens=True)
    return tokenizer


def _template(photo):
    parts = f"{{{{ '{photo}' if part['type'] == 'image' else part['text'] }}}}"
    return f"{{% for part in messages[0]['content'] %}}{parts}{{% endfor %}}{END_OF_TURN}:"


def _text(tokenizer, kind, **more):
    ends = {name: getattr(tokenizer, name) for name in ("bos_token_id", "eos_token_id", "pad_token_id")}
    sizes = {"vocab_size": len(tokenizer), "num_key_value_heads": 2, "head_dim": 16, "initializer_range": 0.3}
    return {"model_type": kind, **sizes, **ends, **SMALL, **more}


def _gemma3():
    tokenizer = _tokenizer(boi_token="<boi>", eoi_token="<eoi>", image_token="<soft>")
    pixels = tf.Gemma3ImageProcessor(size=SQUARE)
    config = tf.Gemma3Config(
        text_config=_text(tokenizer, "gemma3_text"),
        vision_config=VISION,
        mm_tokens_per_image=4,
        image_token_index=tokenizer.image_token_id,
    )
    model = tf.Gemma3ForConditionalGeneration(config)
    torch.nn.init.normal_(model.model.multi_modal_projector.mm_input_projection_weight)  # it starts at zero
    return model, tf.Gemma3Processor(pixels, tokenizer, _template("<boi>"), image_seq_length=4)


def _paligemma():
    tokenizer, pixels = _tokenizer(image_token="<image>"), tf.SiglipImageProcessor(size=SQUARE, image_seq_length=16)
    processor = tf.PaliGemmaProcessor(pixels, tokenizer)
    config = tf.PaliGemmaConfig(
        text_config=_text(tokenizer, "gemma"),
        vision_config={"model_type": "siglip_vision_model", **VISION},
        projection_dim=32,
        image_token_index=tokenizer.image_token_id,
    )
    return tf.PaliGemmaForConditionalGeneration(config), processor


def _florence2():
    tokenizer = _tokenizer(image_token="<image>")
    pixels = tf.CLIPImageProcessor(size=SQUARE, do_center_crop=False, image_seq_length=17)
    sizes = {"layers": 1, "attention_heads": 2, "ffn_dim": 32}
    text = {f"{side}_{name}": size for side in ("encoder", "decoder") for name, size in sizes.items()}
    text |= {"model_type": "bart", "d_model": 32, "vocab_size": len(tokenizer), "init_std": 0.3}
    stage = {"depths": 1, "patch_size": 7, "patch_stride": 4, "patch_padding": 3, "patch_prenorm": False}
    stage |= {"embed_dim": 16, "num_heads": 2, "num_groups": 2}
    vision = {name: [value] for name, value in stage.items()} | {"window_size": 2, "projection_dim": 32}
    config = tf.Florence2Config(text_config=text, vision_config=vision, image_token_id=tokenizer.image_token_id)
    model, end = tf.Florence2ForConditionalGeneration(config), tokenizer.eos_token_id
    model.generation_config.update(  # as BART's are
        decoder_start_token_id=end, forced_bos_token_id=tokenizer.bos_token_id, forced_eos_token_id=end
    )
    return model, tf.Florence2Processor(pixels, tokenizer)


def _qwen2_5_vl():
    tokenizer = _tokenizer(image_token="<|image_pad|>", video_token="<|video_pad|>", start_token="<|vision_start|>")
    pixels = tf.Qwen2VLImageProcessor(size={"shortest_edge": 3136, "longest_edge": 12845056})  # the published limits
    vision = {"depth": 1, "hidden_size": 32, "intermediate_size": 32, "num_heads": 2, "out_hidden_size": 32}
    rope = {"rope_type": "default", "rope_theta": 1e4, "mrope_section": [2, 3, 3]}
    config = tf.Qwen2_5_VLConfig(
        text_config=_text(tokenizer, "qwen2_5_vl_text", rope_parameters=rope),
        vision_config=vision | {"fullatt_block_indexes": [0], "initializer_range": 0.3},
        image_token_id=tokenizer.image_token_id,
        video_token_id=tokenizer.video_token_id,
        vision_start_token_id=tokenizer.start_token_id,
    )
    template = _template("<|vision_start|><|image_pad|>")
    processor = tf.Qwen2_5_VLProcessor(pixels, tokenizer, tf.Qwen2VLVideoProcessor(), chat_template=template)
    return tf.Qwen2_5_VLForConditionalGeneration(config), processor


def _llava(kind="Llava", pixels=tf.CLIPImageProcessor, **tiles):
    tokenizer = _tokenizer(image_token="<image>")
    config = getattr(tf, f"{kind}Config")(
        text_config=_text(tokenizer, "llama"),
        vision_config={"model_type": "clip_vision_model", **VISION},
        vision_feature_layer=-1,
        image_token_index=tokenizer.image_token_id,
        **tiles,
    )
    processor = getattr(tf, f"{kind}Processor")(
        pixels(size={"shortest_edge": 16}, crop_size=SQUARE, **tiles),
        tokenizer,
        patch_size=4,
        vision_feature_select_strategy="default",
        num_additional_image_tokens=1,
        chat_template=_template("<image>"),
    )
    return getattr(tf, f"{kind}ForConditionalGeneration")(config), processor


def _llava_next():
    return _llava("LlavaNext", tf.LlavaNextImageProcessor, image_grid_pinpoints=[[16, 32], [32, 16], [32, 32]])


def _internvl():
    tokenizer = _tokenizer(
        start_image_token="<img>", end_image_token="</img>", context_image_token="<context>", video_token="<video>"
    )
    config = tf.InternVLConfig(
        text_config=_text(tokenizer, "qwen2"), vision_config=VISION, image_token_id=tokenizer.context_image_token_id
    )
    processor = tf.InternVLProcessor(
        tf.GotOcr2ImageProcessor(size=SQUARE), tokenizer, tf.InternVLVideoProcessor(), 4, _template("<context>")
    )
    return tf.InternVLForConditionalGeneration(config), processor


def _smolvlm(kind="SmolVLM"):
    tokenizer = _tokenizer(image_token="<image>", fake_image_token="<fake>", global_image_token="<global-img>")
    pixels = tf.Idefics3ImageProcessor(size={"longest_edge": 32}, max_image_size={"longest_edge": 16})
    # SmolVLM2's own processor needs num2words, which is under the LGPL.
    processor = tf.Idefics3Processor(pixels, tokenizer, image_seq_len=4, chat_template=_template("<image>"))
    config = getattr(tf, f"{kind}Config")(
        text_config=_text(tokenizer, "llama"),
        vision_config=VISION,
        scale_factor=2,
        image_token_id=tokenizer.image_token_id,
        pad_token_id=tokenizer.pad_token_id,
    )
    return getattr(tf, f"{kind}ForConditionalGeneration")(config), processor


BUILDERS = {
    "florence2": _florence2,
    "gemma3": _gemma3,
    "idefics3": lambda: _smolvlm("Idefics3"),
    "internvl": _internvl,
    "llava": _llava,
    "llava_next": _llava_next,
    "paligemma": _paligemma,
    "qwen2_5_vl": _qwen2_5_vl,
    "smolvlm": _smolvlm,
}


def write_family(folder, family):
    torch.manual_seed(0)
    model, processor = BUILDERS[family]()
    tokenizer = processor.tokenizer
    ends = [tokenizer.eos_token_id, tokenizer.convert_tokens_to_ids(END_OF_TURN)]
    # A trained model never writes a photo's tokens.
    unsaid = [token for token in tokenizer.added_tokens_decoder if token not in (*ends, tokenizer.bos_token_id)]
    model.generation_config.update(eos_token_id=ends, pad_token_id=tokenizer.pad_token_id, suppress_tokens=unsaid)
    return tiny.save(folder, model, processor)
