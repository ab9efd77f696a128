# What each step gave the starter. ${work} is the work folder of scripts/build_starter.py.
variables: {synonyms: null}
datastores:
  uncorrected: {captions: "${work}/generated.txt", kind: reduced}
  flickr_text: {captions: "${data}/flickr30k/train_captions.jsonl.gz"}
benchmarks:
  dev:
    references: "${data}/coco/dev/captions.json"
    images: "${data}/coco/dev/images"
    instances: "${data}/coco/dev/instances.json"
    synonyms: "${synonyms}"
  masked:
    main_objects: true
    references: "${data}/coco/dev/captions.json"
    images: "${data}/coco/dev/images"
    instances: "${data}/coco/dev/instances.json"
  flickr: {references: "${data}/flickr30k/dev/captions.json", images: "${data}/flickr30k/dev/images"}
tables:
  steps:
    benchmarks: [dev]
    rows:
      The decoder, with the human captions: {model: "${work}/stage_one", options: {num_beams: 3}}
      Generated captions: {model: "${work}/stage_one", datastore: "@uncorrected", options: {num_beams: 3}}
      Guidance: {model: starter, datastore: "@uncorrected", settings: {caption_from: decoder, confidence: null}}
      Candidates: {model: starter, datastore: "@uncorrected", settings: {confidence: null}}
      Hubness: {model: starter, settings: {confidence: null}}
      Evidence: starter
  flickr:
    benchmarks: [flickr]
    rows: {Its own datastore: starter, Flickr30k's text: {model: starter, datastore: "@flickr_text"}}
  verified:
    benchmarks: [dev, masked]
    rows: {The starter: starter, With --verify: {model: starter, options: {verify: true}}}
