# The starter on COCO and Flickr30k, under its options.
variables: {synonyms: null}
datastores:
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
  lengths:
    benchmarks: [dev]
    rows: {The starter: starter, With --length full: {model: starter, options: {length: full}}}
  flickr:
    benchmarks: [flickr]
    rows: {Its own datastore: starter, Flickr30k's text: {model: starter, datastore: "@flickr_text"}}
  verified:
    benchmarks: [dev, masked]
    rows: {The starter: starter, With --verify: {model: starter, options: {verify: true}}}
