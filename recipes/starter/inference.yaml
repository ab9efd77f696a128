# How the starter captions. Chosen on the tuning photos, which nothing but its judge was fitted on.
caption_from: candidates
candidate_prompts: 3
retrieved_candidates: 20
consensus_captions: 60
guidance_weight: 0.5
repeat_penalty: 2.0
detector_trust: 0.5
least_tag_chance: 0.75
domain_lead: 0.5
encoder_precision: fastest
writer_precision: fastest
