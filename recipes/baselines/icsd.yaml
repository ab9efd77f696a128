# ICSD: needs --synthetic. It trains as a supervised captioner does, on synthetic images in place of photos.
base: baselines/clipcap
score_threshold: 0.0
