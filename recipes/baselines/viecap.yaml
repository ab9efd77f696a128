# ViECap: the classifier's entities in the prompt, and no retrieval.
base: baselines/nes
fused_captions: 0
entity_source: classifier
