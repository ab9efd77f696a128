# CLOSE, in its setting with several captions an image: it reads the image's other captions, noised.
base: baselines/capdec
sibling_share: 1.0
