# The starter's decoder: the CPU recipe, mostly reading an image's other captions in place of the caption itself.
base: cpu
sibling_share: 0.7
query_noise: 0.5
entity_dropout: 0.5
entity_source: votes
