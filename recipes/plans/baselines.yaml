# NES beside its baselines, with equal training. ${encoder} is from `nes-hf fit-encoder`.
# docs/results.md describes the folder ${data}.
variables: {steps: 1000, synonyms: null}
defaults:
  encoder: "${encoder}"
  captions: "${data}/coco/train_captions.jsonl.gz"
  max_steps: "${steps}"
runs:
  nes: {recipe: baselines/nes}
  projected: {recipe: cpu}
  close: {recipe: baselines/close}
  capdec: {recipe: baselines/capdec}
  decap: {recipe: baselines/decap}
  viecap: {recipe: baselines/viecap}
  ifcap: {recipe: baselines/ifcap}
  clipcap:
    recipe: baselines/clipcap
    captions: "${data}/coco/pairs/captions.json"
    images: "${data}/coco/pairs/images"
  nes_flickr: {recipe: cpu, captions: "${data}/flickr30k/train_captions.jsonl.gz"}
datastores:
  coco_text: {captions: "${data}/coco/train_captions.jsonl.gz", model: "@nes_flickr"}
  flickr_text: {captions: "${data}/flickr30k/train_captions.jsonl.gz", model: "@projected"}
benchmarks:
  coco:
    references: "${data}/coco/dev/captions.json"
    images: "${data}/coco/dev/images"
    instances: "${data}/coco/dev/instances.json"
    synonyms: "${synonyms}"
  flickr: {references: "${data}/flickr30k/dev/captions.json", images: "${data}/flickr30k/dev/images"}
  misled:
    misleading: 3
    references: "${data}/coco/dev/captions.json"
    images: "${data}/coco/dev/images"
    instances: "${data}/coco/dev/instances.json"
tables:
  baselines:
    benchmarks: [coco]
    rows:
      NES: "@nes"
      NES, filtering off: {model: "@nes", settings: {entity_source: all}}
      NES, suppression off: {model: "@nes", settings: {suppression: none}}
      NES, entities by votes: {model: "@nes", settings: {entity_source: votes}}
      NES with projection: "@projected"
      IFCap: "@ifcap"
      ViECap: "@viecap"
      CapDec: "@capdec"
      CLOSE: "@close"
      DeCap: "@decap"
      ClipCap: "@clipcap"
      Nearest caption: {model: "@nes", settings: {caption_from: nearest}}
  suppression:
    benchmarks: [misled]
    rows:
      "Off": {model: "@nes", settings: {suppression: none}}
      Threshold 0.75: "@nes"
      Threshold 0.4, strength 0: {model: "@nes", settings: {suppression_threshold: 0.4, suppression_strength: 0.0}}
      Top k: {model: "@nes", settings: {suppression: top_k}}
      "Off, filtering off": {model: "@nes", settings: {suppression: none, entity_source: all}}
  to_coco:
    benchmarks: [coco]
    rows:
      COCO text: "@projected"
      Flickr30k text: "@nes_flickr"
      Flickr30k text, COCO datastore: {model: "@nes_flickr", datastore: "@coco_text"}
  to_flickr:
    benchmarks: [flickr]
    rows:
      Flickr30k text: "@nes_flickr"
      COCO text: "@projected"
      COCO text, Flickr30k datastore: {model: "@projected", datastore: "@flickr_text"}
