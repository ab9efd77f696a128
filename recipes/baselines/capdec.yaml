# CapDec: a noised caption embedding, and no entities or retrieval.
base: baselines/nes
fused_captions: 0
entity_source: none
prompt_template: ""
