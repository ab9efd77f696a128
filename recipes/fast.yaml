# What `nes-hf caption --fast` changes in a model on SigLIP. docs/performance.md says what it gains and costs.
encoder_precision: fastest
writer_precision: fastest
merged_tokens: 8
candidate_prompts: 1
