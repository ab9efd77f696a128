# Ways across the gap between a dual encoder's photos and captions. ${encoder} is from `nes-hf fit-encoder --photos`.
variables: {steps: 1000, synonyms: null}
defaults:
  recipe: cpu
  encoder: "${encoder}"
  captions: "${data}/coco/train_captions.jsonl.gz"
  max_steps: "${steps}"
runs:
  noisy: {input_noise: 1.0}
  quiet: {input_noise: 0.3}
benchmarks:
  tune:
    references: "${data}/coco/tune/captions.json"
    images: "${data}/coco/tune/images"
    instances: "${data}/coco/tune/instances.json"
    synonyms: "${synonyms}"
tables:
  modality_gap:
    benchmarks: [tune]
    rows:
      Noise 1: {model: "@noisy", settings: {modality_gap: none}}
      Noise 1, projection: {model: "@noisy", settings: {modality_gap: projection}}
      Noise 1, moments: {model: "@noisy", settings: {modality_gap: moments}}
      Noise 0.3: {model: "@quiet", settings: {modality_gap: none}}
      Noise 0.3, projection: {model: "@quiet", settings: {modality_gap: projection}}
      Noise 0.3, moments: {model: "@quiet", settings: {modality_gap: moments}}
