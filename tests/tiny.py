"""Tiny random models of the real architectures, and a toy world whose photos' colours tell their captions."""

import json
import math
import random

import torch
import transformers as tf
from PIL import Image, ImageDraw
from tokenizers import ByteLevelBPETokenizer

THINGS = {"dog": "red", "cat": "blue", "horse": "yellow", "bus": "white"}
PLACES = {"grass": "green", "street": "grey", "beach": "orange"}
FORMS = ["A {} on the {}.", "The {} is near the {}.", "One {} and the {}."]
CAPTIONS = [form.format(thing, place) for thing in THINGS for place in PLACES for form in FORMS]
BOX = [8, 8, 32, 28]
SMALL = {"hidden_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 32}
MODEL = {"mapper_width": 32, "mapper_layers": 2, "mapper_heads": 2, "input_length": 2, "prefix_length": 3}


def photo(thing, place, seed=0):
    image = Image.new("RGB", (48, 40), PLACES[place])
    ImageDraw.Draw(image).rectangle([BOX[0], BOX[1], BOX[2] - 1, BOX[3] - 1], fill=THINGS[thing])
    draw = random.Random(seed)
    for _ in range(10):
        image.putpixel((draw.randrange(48), draw.randrange(40)), (255, 255, 255))
    return image


def write_world(folder):
    (folder / "images").mkdir()
    images, annotations, instances = [], [], []
    for number, (thing, place) in enumerate([(thing, place) for thing in THINGS for place in PLACES] * 3, 1):
        photo(thing, place, number).save(folder / "images" / f"{number}.png")
        images.append({"id": number, "file_name": f"{number}.png", "width": 48, "height": 40})
        annotations += [{"image_id": number, "caption": form.format(thing, place)} for form in FORMS]
        instances.append({"image_id": number, "category_id": list(THINGS).index(thing), "bbox": [8, 8, 24, 20]})
    categories = [{"id": number, "name": thing} for number, thing in enumerate(THINGS)]
    (folder / "captions.json").write_text(json.dumps({"images": images, "annotations": annotations}))
    (folder / "instances.json").write_text(
        json.dumps({"images": images, "annotations": instances, "categories": categories})
    )
    (folder / "captions.txt").write_text("\n".join(CAPTIONS))
    (folder / "terms.txt").write_text("\n".join([*THINGS, *PLACES]))


def gpt2_tokenizer():
    learner = ByteLevelBPETokenizer()
    learner.train_from_iterator(CAPTIONS * 2, vocab_size=330, special_tokens=["<|endoftext|>"], show_progress=False)
    model = json.loads(learner.to_str())["model"]
    return tf.GPT2Tokenizer(vocab=model["vocab"], merges=[tuple(pair) for pair in model["merges"]])


def bert_tokenizer():
    words = sorted({word for caption in CAPTIONS for word in caption.lower()[:-1].split()})
    names = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", ".", "photo", "of", *words]
    return tf.BertTokenizer(vocab={name: row for row, name in enumerate(names)})


def clip_tokenizer(length=16):
    letters = "abcdefghijklmnopqrstuvwxyz."
    names = ["!", *letters, *(letter + "</w>" for letter in letters), "<|startoftext|>", "<|endoftext|>"]
    return tf.CLIPTokenizer(vocab={name: row for row, name in enumerate(names)}, merges=[], model_max_length=length)


def save(folder, *parts):
    for part in parts:
        part.save_pretrained(folder)
    return str(folder)


def gpt2_config(tokenizer, **more):
    end = tokenizer.eos_token_id
    return tf.GPT2Config(
        vocab_size=len(tokenizer),
        n_embd=32,
        n_layer=2,
        n_head=2,
        n_positions=128,
        initializer_range=0.15,
        bos_token_id=end,
        eos_token_id=end,
        **more,
    )


def write_backbones(folder):
    torch.manual_seed(0)
    tokenizer, words = gpt2_tokenizer(), bert_tokenizer()
    save(folder / "gpt2", tf.GPT2LMHeadModel(gpt2_config(tokenizer)), tokenizer)
    save(folder / "vision", tf.ViTModel(tf.ViTConfig(image_size=16, patch_size=4, **SMALL)))
    text = tf.BertModel(tf.BertConfig(vocab_size=len(words), **SMALL))
    torch.nn.init.normal_(text.embeddings.word_embeddings.weight)
    save(folder / "text", text, words)


def write_dual_encoder(folder, kind):
    """A random CLIP, SigLIP, SigLIP 2 (NaFlex), or a pair of towers that has no class of its own."""
    torch.manual_seed(0)
    tokenizer = clip_tokenizer(48) if kind == "clip" else bert_tokenizer()
    if kind == "siglip2":  # whose tokenizer pads on the left
        names = ["<pad>", "<eos>", "<bos>", "<unk>", "<mask>", *"▁.abcdefghijklmnopqrstuvwxyz"]
        tokenizer = tf.Siglip2Tokenizer(vocab={name: row for row, name in enumerate(names)}, merges=[])
    text = {"vocab_size": len(tokenizer), "max_position_embeddings": 48, **SMALL}
    text |= {"bos_token_id": tokenizer.bos_token_id, "eos_token_id": tokenizer.eos_token_id, "pad_token_id": 0}
    vision, square = {"image_size": 16, "patch_size": 4, **SMALL}, {"height": 16, "width": 16}
    if kind == "clip":
        model = tf.CLIPModel(tf.CLIPConfig(text_config=text, vision_config=vision, projection_dim=24))
        return save(folder, model, tokenizer, tf.CLIPImageProcessor(size={"shortest_edge": 16}, crop_size=square))
    if kind == "other":
        config = tf.VisionTextDualEncoderConfig.from_vision_text_configs(
            tf.ViTConfig(**vision), tf.BertConfig(**text), projection_dim=24
        )
        return save(folder, tf.VisionTextDualEncoderModel(config), tokenizer, tf.SiglipImageProcessor(size=square))
    if kind == "siglip":
        model, pixels = (
            tf.SiglipModel(tf.SiglipConfig(text_config=text, vision_config=vision)),
            tf.SiglipImageProcessor(size=square),
        )
    else:
        model = tf.Siglip2Model(
            tf.Siglip2Config(text_config=text, vision_config={"patch_size": 4, "num_patches": 16, **SMALL})
        )
        pixels = tf.Siglip2ImageProcessor(patch_size=4, max_num_patches=16)
    model.logit_scale.data.fill_(math.log(100))
    model.logit_bias.data.fill_(-15)
    return save(folder, model, tokenizer, pixels)


def write_diffusion(folder):
    import diffusers

    torch.manual_seed(0)
    tokenizer = clip_tokenizer()
    blocks = {"block_out_channels": (8, 8), "norm_num_groups": 4, "layers_per_block": 1}
    unet = diffusers.UNet2DConditionModel(
        **blocks, sample_size=16, cross_attention_dim=32, attention_head_dim=2,
        down_block_types=("DownBlock2D", "CrossAttnDownBlock2D"), up_block_types=("CrossAttnUpBlock2D", "UpBlock2D"),
    )  # fmt: skip
    vae = diffusers.AutoencoderKL(
        **blocks, down_block_types=["DownEncoderBlock2D"] * 2, up_block_types=["UpDecoderBlock2D"] * 2
    )
    text = tf.CLIPTextModel(
        tf.CLIPTextConfig(
            vocab_size=len(tokenizer), max_position_embeddings=16, bos_token_id=1, eos_token_id=2, **SMALL
        )
    )
    scheduler = diffusers.DDIMScheduler(steps_offset=1, clip_sample=False)
    return save(
        folder,
        diffusers.StableDiffusionPipeline(
            vae, text, tokenizer, unet, scheduler, None, None, requires_safety_checker=False
        ),
    )


def write_captioner(folder, kind):
    torch.manual_seed(0)
    vision = {"image_size": 16, "patch_size": 8, "initializer_range": 0.02, **SMALL}
    pixels = tf.BlipImageProcessor(size={"height": 16, "width": 16})
    if kind == "blip":
        words = bert_tokenizer()
        text = {"vocab_size": len(words), "encoder_hidden_size": 32, "bos_token_id": 2, "sep_token_id": 3, **SMALL}
        model = tf.BlipForConditionalGeneration(tf.BlipConfig(text_config=text, vision_config=vision))
        return save(folder, model, tf.BlipProcessor(pixels, words))
    tokenizer = gpt2_tokenizer()
    end = tokenizer.eos_token_id
    if kind == "blip-2":
        processor = tf.Blip2Processor(pixels, tokenizer, num_query_tokens=2)
        text = {"model_type": "opt", "vocab_size": len(tokenizer), "ffn_dim": 32, "word_embed_proj_dim": 32, **SMALL}
        text |= {"bos_token_id": end, "eos_token_id": end}
        config = tf.Blip2Config(
            vision_config=vision,
            qformer_config=SMALL,
            text_config=text,
            num_query_tokens=2,
            image_token_index=len(tokenizer) - 1,
        )
        model = tf.Blip2ForConditionalGeneration(config)
        torch.nn.init.normal_(model.query_tokens)
        return save(folder, model, processor)
    decoder = tf.GPT2LMHeadModel(gpt2_config(tokenizer, add_cross_attention=True))
    model = tf.VisionEncoderDecoderModel(encoder=tf.ViTModel(tf.ViTConfig(**vision)), decoder=decoder)
    model.generation_config.update(decoder_start_token_id=end, eos_token_id=end, pad_token_id=end)
    return save(folder, model, tokenizer, tf.ViTImageProcessor(size={"height": 16, "width": 16}))


def write_detr(folder, sees):
    """A detector that finds `sees` in every photo, and knows of dogs, cats and horses but not of buses."""
    labels = dict(enumerate(["dog", "cat", "horse"]))
    backbone = tf.ResNetConfig(embedding_size=8, hidden_sizes=[8], depths=[1], out_features=["stage1"])
    sizes = {
        f"{side}_{name}": size
        for side in ("encoder", "decoder")
        for name, size in {"layers": 1, "attention_heads": 2, "ffn_dim": 16}.items()
    }
    model = tf.DetrForObjectDetection(
        tf.DetrConfig(backbone_config=backbone, d_model=32, num_queries=2, id2label=labels, **sizes)
    )
    with torch.no_grad():
        model.class_labels_classifier.weight.zero_()
        model.class_labels_classifier.bias.copy_(
            torch.tensor([10.0 * (name == sees) for name in [*labels.values(), None]])
        )
    return save(folder, model, tf.DetrImageProcessor())


def write_owl(folder):
    torch.manual_seed(0)
    tokenizer = clip_tokenizer()
    text = {"vocab_size": len(tokenizer), "bos_token_id": 1, "eos_token_id": 2, **SMALL}
    config = tf.OwlViTConfig(
        text_config=text, vision_config={"image_size": 16, "patch_size": 8, **SMALL}, projection_dim=32
    )
    pixels = tf.OwlViTImageProcessor(size={"height": 16, "width": 16})
    return save(folder, tf.OwlViTForObjectDetection(config), tf.OwlViTProcessor(pixels, tokenizer))


def write_git(folder):
    torch.manual_seed(0)
    words, vision = bert_tokenizer(), {"image_size": 16, "patch_size": 8, **SMALL}
    config = tf.GitConfig(vision_config=vision, vocab_size=len(words), bos_token_id=2, eos_token_id=3, **SMALL)
    pixels = tf.CLIPImageProcessor(size={"shortest_edge": 16}, crop_size={"height": 16, "width": 16})
    return save(folder, tf.GitForCausalLM(config), tf.GitProcessor(pixels, words))


def write_chat_captioner(folder):
    """A random model of SmolVLM's architecture."""
    torch.manual_seed(0)
    tokenizer = gpt2_tokenizer()
    tokenizer.pad_token = tokenizer.eos_token
    template = (
        "{% for part in messages[0]['content'] %}{{ '<image>' if part['type'] == 'image' else part['text'] }}"
        "{% endfor %}:"
    )
    pixels = tf.Idefics3ImageProcessor(size={"longest_edge": 32}, max_image_size={"longest_edge": 16})
    processor = tf.Idefics3Processor(pixels, tokenizer, image_seq_len=4, chat_template=template)
    ends = dict.fromkeys(("bos_token_id", "eos_token_id", "pad_token_id"), tokenizer.eos_token_id)
    text = {"model_type": "llama", "vocab_size": len(tokenizer), "initializer_range": 0.3, **ends, **SMALL}
    config = tf.Idefics3Config(
        vision_config={"image_size": 16, "patch_size": 4, **SMALL},
        text_config=text,
        scale_factor=2,
        image_token_id=tokenizer.convert_tokens_to_ids("<image>"),
        pad_token_id=tokenizer.eos_token_id,
    )
    model = tf.Idefics3ForConditionalGeneration(config)
    model.generation_config.update(**ends, suppress_tokens=[config.image_token_id])
    return save(folder, model, processor)


class MarkingTranslator:
    """A translator that only marks each text with its language."""

    def __init__(self, name, source, target, device):
        self.name, self.source, self.target = "marking", source, target

    def __call__(self, texts):
        return [
            [text.replace("Photo: ", "Photo: " + self.target) if ":" in text else f"{self.target} {text}"]
            for text in texts
        ]
