# How the starter captions. Chosen on 400 COCO photos that nothing was trained on.
caption_from: candidates
candidate_prompts: 3
retrieved_candidates: 10
consensus_captions: 60
guidance_weight: 0.5
repeat_penalty: 2.0
evidence_weight: 2.0
coverage_weight: 0.95
other_noun_weight: 0.3
colour_weight: 1.75
retrieved_penalty: 0.1
detector_trust: 0.5
