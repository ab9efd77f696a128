# TE and NDE on a pretrained captioner, against a control at alpha 1. The limits are numbers of photos.
variables:
  model: HuggingFaceTB/SmolVLM-256M-Instruct
  recipe: smolvlm
  photos: 150
  dev_photos: 120
  steps: 100
  references: "${data}/coco/dev/captions.json"
  synonyms: null
defaults: {recipe: "${recipe}", model: "${model}", counterfactuals: "@masked_pairs", max_steps: "${steps}"}
counterfactuals:
  masked_pairs:
    model: "${model}"
    captions: "${data}/coco/pairs/captions.json"
    images: "${data}/coco/pairs/images"
    instances: "${data}/coco/pairs/instances.json"
    limit: "${photos}"
  masked_dev:
    model: "${model}"
    captions: "${data}/coco/dev/captions.json"
    images: "${data}/coco/dev/images"
    instances: "${data}/coco/dev/instances.json"
    limit: "${dev_photos}"
runs:
  control: {alpha: 1.0}
  te: {loss: te, alpha: 0.5}
  nde: {loss: nde}
  strong_nde: {loss: nde, alpha: 0.5}
benchmarks:
  dev:
    references: "${references}"
    images: "${data}/coco/dev/images"
    instances: "${data}/coco/dev/instances.json"
    synonyms: "${synonyms}"
  masked_dev: {counterfactuals: "@masked_dev", decoding: greedy}
tables:
  see_or_guess:
    benchmarks: [dev, masked_dev]
    rows:
      Control, alpha 1: {model: "@control", checker: none}
      NDE: {model: "@nde", checker: none}
      NDE, alpha 0.5: {model: "@strong_nde", checker: none}
      TE, alpha 0.5: {model: "@te", checker: none}
