# A short stage two for a model of the starter's size. The starter itself has none.
base: stage_two
loss: nde
alpha: 0.6
max_steps: 150
