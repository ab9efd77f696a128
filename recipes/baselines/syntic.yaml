# SynTIC: needs --synthetic. It reads each synthetic image projected onto the datastore, as it later reads a photo.
base: baselines/viecap
fusion: image
score_threshold: 0.0
input_noise: 0.0
project_onto_datastore: true
