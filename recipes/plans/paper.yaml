# The NES rows of the paper's Tables 1 to 5. docs/synthetic-images.md describes the folder ${data}.
variables:
  java: []  # or [meteor, spice]
  encoder: ViT-B-32
  retrieval_encoder: RN50
  decoder: openai-community/gpt2
  generator: stable-diffusion-v1-5/stable-diffusion-v1-5
  size: 512
  drawing_steps: 20
  training: {}  # further settings for every run, such as {gradient_checkpointing: true}
defaults:
  more: "${training}"
  encoder: "${encoder}"
  retrieval_encoder: "${retrieval_encoder}"
  decoder: "${decoder}"
synthetic:
  coco_images: &images
    captions: "${data}/dataset_coco.json"
    encoder: "${encoder}"
    retrieval_encoder: "${retrieval_encoder}"
    generator: "${generator}"
    size: "${size}"
    steps: "${drawing_steps}"
  flickr_images: {<<: *images, captions: "${data}/dataset_flickr30k.json"}
runs:
  coco: {recipe: coco, captions: "@coco_images"}
  flickr: {recipe: flickr30k, captions: "@flickr_images"}
  no_retrieval: {recipe: table5/no_retrieval, captions: "@flickr_images"}
  no_fusion: {recipe: table5/no_fusion, captions: "@flickr_images"}
  no_suppression: {recipe: table5/no_suppression, captions: "@flickr_images"}
  retrieval_and_fusion: {recipe: table5/retrieval_and_fusion, captions: "@flickr_images"}
  retrieval_only: {recipe: table5/retrieval_only, captions: "@flickr_images"}
  fusion_only: {recipe: table5/fusion_only, captions: "@flickr_images"}
  no_images: {recipe: table5/no_images, captions: "@flickr_images"}
  none: {recipe: table5/none, captions: "@flickr_images"}
datastores:
  coco_text: {captions: "${data}/dataset_coco.json", model: "@flickr"}
  flickr_text: {captions: "${data}/dataset_flickr30k.json", model: "@coco"}
benchmarks:
  coco:
    references: "${data}/dataset_coco.json"
    images: "${data}/coco"
    instances: ["${data}/instances_val2014.json"]
    java: "${java}"
  flickr: {references: "${data}/dataset_flickr30k.json", images: "${data}/flickr30k", java: "${java}"}
  nocaps: {references: "${data}/nocaps_val_4500_captions.json", images: "${data}/nocaps", java: "${java}"}
tables:
  on_coco:  # Tables 1, 2 and 4
    benchmarks: [coco]
    rows:
      in domain: "@coco"
      from Flickr30k: "@flickr"
      from Flickr30k, with COCO's text: {model: "@flickr", datastore: "@coco_text"}
  on_flickr:  # Tables 1 and 2
    benchmarks: [flickr]
    rows:
      in domain: "@flickr"
      from COCO: "@coco"
      from COCO, with Flickr30k's text: {model: "@coco", datastore: "@flickr_text"}
  on_nocaps:  # Table 3; on_nocaps.json has each domain
    benchmarks: [nocaps]
    rows: {from COCO: "@coco"}
  table5:
    benchmarks: [coco]
    rows:
      full: {model: "@flickr", datastore: "@coco_text"}
      no_retrieval: {model: "@no_retrieval", datastore: "@coco_text"}
      no_fusion: {model: "@no_fusion", datastore: "@coco_text"}
      no_suppression: {model: "@no_suppression", datastore: "@coco_text"}
      retrieval_and_fusion: {model: "@retrieval_and_fusion", datastore: "@coco_text"}
      retrieval_only: {model: "@retrieval_only", datastore: "@coco_text"}
      fusion_only: {model: "@fusion_only", datastore: "@coco_text"}
      no_images: {model: "@no_images", datastore: "@coco_text"}
      none: {model: "@none", datastore: "@coco_text"}
