"""The model's settings, a group for each step. The defaults are the paper's; docs/method.md ties them to it."""

from dataclasses import dataclass

settings_group = dataclass(kw_only=True, eq=False, repr=False)


@settings_group
class EncoderSettings:
    """Embedding photos and captions."""

    encoder: str = "ViT-B-32"
    retrieval_encoder: str | None = "RN50"  # None: the same as `encoder`
    encoder_precision: str = "auto"  # fastest: also int8, on a CPU where that is the quickest
    merged_tokens: int = 0  # in each layer of SigLIP's photo tower, which is quicker and less exact
    text_tower: str = "auto"  # exact, quick, or auto: the quick one for a long corpus on a CPU


@settings_group
class RetrievalSettings:
    """Retrieving captions."""

    retrieved_captions: int = 9  # whose entities are sorted
    fused_captions: int = 5  # that the mapper attends to; 0 switches the fusion off
    project_onto_datastore: bool = False  # DeCap
    modality_gap: str = "none"  # how a photo's vector is moved to the captions' for the mapper
    projected_captions: int = 60  # for `projection`
    projection_softness: float = 2.0  # its temperature, as a multiple of the encoder's own


@settings_group
class EntitySettings:
    """Sorting entities into kept and rejected. A threshold of None is the encoder's own."""

    entity_source: str = "similarity"
    entity_templates: list | tuple = ("A photo of {}",)
    prompt_template: str = "There are {} in the image."
    key_entities: int = 3
    key_probability: float = 0.2
    entity_threshold: float | None = None
    synonym_threshold: float | None = None
    entity_votes: int = 5
    max_entities: int = 10


@settings_group
class MapperSettings:
    """Fusing and mapping to a prefix."""

    mapper_width: int = 768
    mapper_layers: int = 8
    mapper_heads: int = 8
    input_length: int = 10
    prefix_length: int = 10


@settings_group
class SuppressionSettings:
    """Suppressing what matches the rejected entities."""

    suppression: str = "fixed"
    suppression_threshold: float = 0.5
    suppression_strength: float = 0.3  # lambda
    suppression_share: float = 0.01  # for `proportional`


@settings_group
class DecoderSettings:
    """Writing with GPT-2."""

    decoder: str = "openai-community/gpt2"
    decoder_width: int | None = None  # a narrower GPT-2 keeps only the pretrained token embeddings, projected
    decoder_layers: int | None = None
    vocabulary_size: int | None = None  # keep the corpus's commonest tokens; rarer words are spelled in pieces
    lora_rank: int = 0  # above 0, the decoder is frozen and trains through an adapter
    dropout: float = 0.1


@settings_group
class SelectionSettings:
    """Choosing among candidates, and saying how sure the choice is."""

    caption_from: str = "decoder"
    consensus_captions: int = 60
    candidate_prompts: int = 5
    retrieved_candidates: int = 10
    evidence_weight: float = 0.8  # the cost of an object that is expected to be invented
    coverage_weight: float = 0.3  # the worth of one that is expected to be present
    other_noun_weight: float = 0.0  # a noun that is no COCO object counts as this share of one, in both of those
    detector_trust: float = 1.0  # how far an object's chance rises toward a detector's score for it
    retrieved_penalty: float = 0.2  # a retrieved caption wins only where the decoder is clearly out of its domain
    guidance_weight: float = 0.0  # draws the decoder to the retrieved captions' wording
    repeat_penalty: float = 0.0  # the cost of naming a thing twice, in decoding and in the choice
    colour_weight: float = 0.0  # the worth of a colour that all retrieved captions name
    confidence: dict | None = None  # set by `nes-hf calibrate`


@settings_group
class DetectorSettings:
    """Verifying with a detector. A threshold of None goes by the kind of detector."""

    detector: str = "facebook/detr-resnet-50"
    detector_size: int = 400
    found_threshold: float | None = None
    denied_threshold: float | None = None
