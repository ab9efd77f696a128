# The narrow captioner that rewrites COCO for the datastore: the CPU recipe, mostly reading an image's other captions.
base: cpu
sibling_share: 0.7
query_noise: 0.5
entity_dropout: 0.5
entity_source: votes
