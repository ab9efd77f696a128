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
encoder_precision: fastest

# The judge, before any calibration. docs/languages.md says how these were chosen.
noun_weights: [0.5, 0.25, 8.0, 1.0]
noun_candidates: 3
evidence_weight: 2.5
coverage_weight: 0.6
other_noun_weight: 1.0
nameless_penalty: 2.5
unseen_run_penalty: 0.3
least_tag_chance: 0.7
unfitted_doubt: 0.07
