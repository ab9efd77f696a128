# A captioner in the language of its sentences, on a CPU. The default with --language.
base: cpu
encoder: google/siglip2-base-patch16-224
least_steps: 2000

sibling_share: 0.7
query_noise: 0.5
entity_dropout: 0.5
entity_source: votes

caption_from: candidates
candidate_prompts: 3
retrieved_candidates: 0  # a corpus has typing errors and notes, which are not to be captions
guidance_weight: 0.5
repeat_penalty: 2.0
least_tag_chance: 0.3
unfitted_doubt: 0.02
encoder_precision: fastest
