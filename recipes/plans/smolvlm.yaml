# TE and NDE on a pretrained captioner, against a control at alpha 1. The limits are numbers of photos.
variables:
  model: HuggingFaceTB/SmolVLM-256M-Instruct
  recipe: smolvlm
  photos: 150
  dev_photos: 100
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
  te: {loss: te}
  nde: {loss: nde}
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
      TE: {model: "@te", checker: none}
      NDE: {model: "@nde", checker: none}
