# Section 5.4 of See or Guess. ${skewed} holds text.jsonl, pairs.jsonl and test.jsonl from `nes-hf analyse skew`.
runs:
  stage_one: {recipe: cpu_aligned, sibling_share: 0.8, input_noise: 0.8, query_noise: 0.8, entity_dropout: 0.5,
    entity_source: votes, encoder: "${encoder}", captions: "${skewed}/text.jsonl", max_steps: 300}
  control: &stage_two
    recipe: stage_two
    model: "@stage_one"
    counterfactuals: "@masked_pairs"
    held_out_heads: "${encoder}"
    max_steps: 30
    alpha: 1.0
  regularised: {<<: *stage_two, loss: nde, alpha: 0.6}
counterfactuals:
  masked_pairs:
    model: "@stage_one"
    captions: "${skewed}/pairs.jsonl"
    images: "${data}/flickr30k/pairs/images"
    held_out_heads: "${encoder}"
    limit: 64
  masked_test:
    model: "@stage_one"
    captions: "${skewed}/test.jsonl"
    images: "${data}/flickr30k/dev/images"
    limit: 128
benchmarks:
  test: {counterfactuals: "@masked_test", gender: true}
tables:
  gender:
    benchmarks: [test]
    rows: {"Control, alpha 1": "@control", NDE: "@regularised"}
