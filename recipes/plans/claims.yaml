# Both papers' headline claims, on the starter's encoder with a pretrained decoder. docs/results.md describes ${data}.
# Every row reads as many captions. The tables `noise`, `entities` and `alpha` are on coco/tune, for choosing settings.
variables:
  captions: 30000
  decoder: openai-community/gpt2
  lora_rank: 32
  trial: 0.2  # of a pass, for each trial of alpha
  synonyms: null
  # What has the highest CIDEr in the table `noise`.
  ifcap_noise: 2.0
  viecap_noise: 1.0
  decap_noise: 0.1
  nes_noise: 0.5
  # The same in the table `entities`.
  entity_votes: 3
  key_probability: 0.05
  datastore_softness: 1.5
  entity_threshold: 0.11
  # What lowers masked_chair_s most in the table `alpha`, at a cost of under 2 CIDEr. If both cost more, it is 0.95.
  objl_alpha: 0.7
  objmlm_alpha: 0.95
  te_alpha: 0.95
  nde_alpha: 0.95

corpora:  # each begins with the captions whose photos we have
  flickr:
    captions: "${data}/flickr30k/train_captions.jsonl.gz"
    first: "${data}/flickr30k/pairs/captions.json"
    count: "${captions}"
  coco: {captions: "${data}/coco/train_captions.jsonl.gz", first: "${data}/coco/pairs/captions.json", count: "${captions}"}
synthetic:  # real photos stand in for Stable Diffusion's
  flickr_photos: {model: starter, captions: "${data}/flickr30k/pairs/captions.json", images: "${data}/flickr30k/pairs/images"}
  coco_photos: {model: starter, captions: "${data}/coco/pairs/captions.json", images: "${data}/coco/pairs/images"}
datastores:
  coco_text: {captions: "@coco", model: starter, settings: {text_tower: exact}}

runs:
  ifcap: &ifcap
    recipe: baselines/ifcap
    captions: "@flickr"
    encoder: starter
    encoder_precision: fastest
    text_tower: exact
    decoder: "${decoder}"
    decoder_width: null
    decoder_layers: null
    lora_rank: "${lora_rank}"
    vocabulary_size: 8192
    mapper_layers: 2
    mapper_heads: 8
    prefix_length: 10
    suppression_threshold: 0.5
    key_entities: 3
    key_probability: 0.2
    num_train_epochs: 1
    per_device_train_batch_size: 32
    weight_decay: 0.01
    input_noise: "${ifcap_noise}"
  viecap: &viecap {<<: *ifcap, recipe: baselines/viecap, input_noise: "${viecap_noise}"}
  decap: &decap {<<: *ifcap, recipe: baselines/decap, input_noise: "${decap_noise}"}
  nes_text: &nes_text {<<: *ifcap, recipe: baselines/nes}
  nes: &nes {<<: *nes_text, synthetic: "@flickr_photos", input_noise: "${nes_noise}"}
  unsuppressed: &unsuppressed {<<: *nes, suppression: none}
  retrieval_only: {<<: *unsuppressed, fusion: text, input_noise: "${ifcap_noise}"}  # its inputs are all text, as IFCap's are

  # The other readings of equation 8.
  nes_heads: {<<: *nes, suppressed_unit: head, suppression: proportional}
  nes_dimensions: {<<: *nes, suppressed_unit: dimension, suppression: top_k}
  nes_tokens: {<<: *nes, suppressed_unit: token, suppression: proportional}

  # Two more seeds for NES against IFCap, and for suppression.
  ifcap_2: {<<: *ifcap, seed: 2}
  ifcap_3: {<<: *ifcap, seed: 3}
  nes_2: {<<: *nes, seed: 2}
  nes_3: {<<: *nes, seed: 3}
  unsuppressed_2: {<<: *unsuppressed, seed: 2}
  unsuppressed_3: {<<: *unsuppressed, seed: 3}

  coco_ifcap: {<<: *ifcap, captions: "@coco"}
  coco_viecap: {<<: *viecap, captions: "@coco"}
  coco_decap: {<<: *decap, captions: "@coco"}
  coco_nes: {<<: *nes, captions: "@coco", synthetic: "@coco_photos"}

  # Five trials of each system's noise, at full length.
  ifcap_trial_1: {<<: *ifcap, input_noise: 0.25}
  ifcap_trial_2: {<<: *ifcap, input_noise: 0.5}
  ifcap_trial_3: {<<: *ifcap, input_noise: 1.0}
  ifcap_trial_4: {<<: *ifcap, input_noise: 2.0}
  ifcap_trial_5: {<<: *ifcap, input_noise: 4.0}
  viecap_trial_1: {<<: *viecap, input_noise: 0.25}
  viecap_trial_2: {<<: *viecap, input_noise: 0.5}
  viecap_trial_3: {<<: *viecap, input_noise: 1.0}
  viecap_trial_4: {<<: *viecap, input_noise: 2.0}
  viecap_trial_5: {<<: *viecap, input_noise: 4.0}
  decap_trial_1: {<<: *decap, input_noise: 0.0}
  decap_trial_2: {<<: *decap, input_noise: 0.1}
  decap_trial_3: {<<: *decap, input_noise: 0.3}
  decap_trial_4: {<<: *decap, input_noise: 0.5}
  decap_trial_5: {<<: *decap, input_noise: 1.0}
  nes_trial_1: {<<: *nes, input_noise: 0.25}
  nes_trial_2: {<<: *nes, input_noise: 0.5}
  nes_trial_3: {<<: *nes, input_noise: 1.0}
  nes_trial_4: {<<: *nes, input_noise: 2.0}
  nes_trial_5: {<<: *nes, input_noise: 4.0}

  # See or Guess. COCO's pairs have 9,115 captions, which each row reads 3.3 times.
  clipcap:
    <<: *viecap
    recipe: baselines/clipcap
    captions: "${data}/coco/pairs/captions.json"
    images: "${data}/coco/pairs/images"
    input_noise: 1.0  # never added, since it reads only photos
    num_train_epochs: 3.3
  control: &stage_two {recipe: stage_two, model: "@clipcap", counterfactuals: "@masked_pairs", alpha: 1.0, num_train_epochs: 1}
  objl: {<<: *stage_two, loss: objl, alpha: "${objl_alpha}"}
  objmlm: {<<: *stage_two, loss: objmlm, alpha: "${objmlm_alpha}"}
  te: {<<: *stage_two, loss: te, alpha: "${te_alpha}"}
  nde: {<<: *stage_two, loss: nde, alpha: "${nde_alpha}"}
  nde_low_alpha: {<<: *stage_two, loss: nde, alpha: 0.6}
  objl_weak: {<<: *stage_two, num_train_epochs: "${trial}", loss: objl, alpha: 0.95}
  objl_strong: {<<: *stage_two, num_train_epochs: "${trial}", loss: objl, alpha: 0.7}
  objmlm_weak: {<<: *stage_two, num_train_epochs: "${trial}", loss: objmlm, alpha: 0.95}
  objmlm_strong: {<<: *stage_two, num_train_epochs: "${trial}", loss: objmlm, alpha: 0.7}
  te_weak: {<<: *stage_two, num_train_epochs: "${trial}", loss: te, alpha: 0.95}
  te_strong: {<<: *stage_two, num_train_epochs: "${trial}", loss: te, alpha: 0.7}
  nde_weak: {<<: *stage_two, num_train_epochs: "${trial}", loss: nde, alpha: 0.95}
  nde_strong: {<<: *stage_two, num_train_epochs: "${trial}", loss: nde, alpha: 0.7}
  control_trial: {<<: *stage_two, num_train_epochs: "${trial}"}

counterfactuals:
  masked_tune:
    model: "@clipcap"
    captions: "${data}/coco/tune/captions.json"
    images: "${data}/coco/tune/images"
    instances: "${data}/coco/tune/instances.json"
  masked_pairs:
    model: "@clipcap"
    captions: "${data}/coco/pairs/captions.json"
    images: "${data}/coco/pairs/images"
    instances: "${data}/coco/pairs/instances.json"
  masked_dev:
    model: "@clipcap"
    captions: "${data}/coco/dev/captions.json"
    images: "${data}/coco/dev/images"
    instances: "${data}/coco/dev/instances.json"

benchmarks:
  tune:
    references: "${data}/coco/tune/captions.json"
    images: "${data}/coco/tune/images"
    instances: "${data}/coco/tune/instances.json"
    synonyms: "${synonyms}"
  dev:
    references: "${data}/coco/dev/captions.json"
    images: "${data}/coco/dev/images"
    instances: "${data}/coco/dev/instances.json"
    synonyms: "${synonyms}"
  things: {labels: "${data}/things/dev/labels.json", images: "${data}/things/dev/images"}
  masked_tune: {counterfactuals: "@masked_tune"}
  masked: {counterfactuals: "@masked_dev"}

tables:
  noise:
    benchmarks: [tune]
    rows:
      IFCap, 0.25: "@ifcap_trial_1"
      IFCap, 0.5: "@ifcap_trial_2"
      IFCap, 1: "@ifcap_trial_3"
      IFCap, 2: "@ifcap_trial_4"
      IFCap, 4: "@ifcap_trial_5"
      ViECap, 0.25: "@viecap_trial_1"
      ViECap, 0.5: "@viecap_trial_2"
      ViECap, 1: "@viecap_trial_3"
      ViECap, 2: "@viecap_trial_4"
      ViECap, 4: "@viecap_trial_5"
      DeCap, 0: "@decap_trial_1"
      DeCap, 0.1: "@decap_trial_2"
      DeCap, 0.3: "@decap_trial_3"
      DeCap, 0.5: "@decap_trial_4"
      DeCap, 1: "@decap_trial_5"
      NES, 0.25: "@nes_trial_1"
      NES, 0.5: "@nes_trial_2"
      NES, 1: "@nes_trial_3"
      NES, 2: "@nes_trial_4"
      NES, 4: "@nes_trial_5"
  alpha:
    benchmarks: [masked_tune, tune]
    rows:
      Control: "@control_trial"
      ObjL 0.95: "@objl_weak"
      ObjL 0.7: "@objl_strong"
      ObjMLM 0.95: "@objmlm_weak"
      ObjMLM 0.7: "@objmlm_strong"
      TE 0.95: "@te_weak"
      TE 0.7: "@te_strong"
      NDE 0.95: "@nde_weak"
      NDE 0.7: "@nde_strong"
  entities:  # six values of each system's one setting at inference
    benchmarks: [tune]
    rows:
      IFCap, votes 1: {model: "@ifcap", datastore: "@coco_text", settings: {entity_votes: 1}}
      IFCap, votes 2: {model: "@ifcap", datastore: "@coco_text", settings: {entity_votes: 2}}
      IFCap, votes 3: {model: "@ifcap", datastore: "@coco_text", settings: {entity_votes: 3}}
      IFCap, votes 4: {model: "@ifcap", datastore: "@coco_text", settings: {entity_votes: 4}}
      IFCap, votes 5: {model: "@ifcap", datastore: "@coco_text", settings: {entity_votes: 5}}
      IFCap, votes 6: {model: "@ifcap", datastore: "@coco_text", settings: {entity_votes: 6}}
      ViECap, probability 0.02: {model: "@viecap", settings: {key_probability: 0.02}}
      ViECap, probability 0.05: {model: "@viecap", settings: {key_probability: 0.05}}
      ViECap, probability 0.1: {model: "@viecap", settings: {key_probability: 0.1}}
      ViECap, probability 0.2: {model: "@viecap", settings: {key_probability: 0.2}}
      ViECap, probability 0.3: {model: "@viecap", settings: {key_probability: 0.3}}
      ViECap, probability 0.4: {model: "@viecap", settings: {key_probability: 0.4}}
      DeCap, softness 0.25: {model: "@decap", datastore: "@coco_text", settings: {datastore_softness: 0.25}}
      DeCap, softness 0.5: {model: "@decap", datastore: "@coco_text", settings: {datastore_softness: 0.5}}
      DeCap, softness 0.7: {model: "@decap", datastore: "@coco_text", settings: {datastore_softness: 0.7}}
      DeCap, softness 1: {model: "@decap", datastore: "@coco_text", settings: {datastore_softness: 1.0}}
      DeCap, softness 1.5: {model: "@decap", datastore: "@coco_text", settings: {datastore_softness: 1.5}}
      DeCap, softness 2: {model: "@decap", datastore: "@coco_text", settings: {datastore_softness: 2.0}}
      NES, threshold 0.065: {model: "@nes", datastore: "@coco_text", settings: {entity_threshold: 0.065}}
      NES, threshold 0.08: {model: "@nes", datastore: "@coco_text", settings: {entity_threshold: 0.08}}
      NES, threshold 0.095: {model: "@nes", datastore: "@coco_text", settings: {entity_threshold: 0.095}}
      NES, threshold 0.11: {model: "@nes", datastore: "@coco_text", settings: {entity_threshold: 0.11}}
      NES, threshold 0.125: {model: "@nes", datastore: "@coco_text", settings: {entity_threshold: 0.125}}
      NES, threshold 0.14: {model: "@nes", datastore: "@coco_text", settings: {entity_threshold: 0.14}}
  cross_domain:  # NES, Tables 2 and 4
    benchmarks: [dev]
    rows:
      IFCap: {seeds: &ifcaps ["@ifcap", "@ifcap_2", "@ifcap_3"], settings: &votes {entity_source: votes, entity_votes: "${entity_votes}"}}
      ViECap: {model: "@viecap", settings: &classified {key_probability: "${key_probability}"}}
      DeCap: {model: "@decap", settings: &projected {datastore_softness: "${datastore_softness}"}}
      NES: {seeds: &neses ["@nes", "@nes_2", "@nes_3"], settings: &filtered {entity_source: similarity, entity_threshold: "${entity_threshold}"}}
      NES from text: {model: "@nes_text", settings: *filtered}
  with_target_text:  # the same, retrieving from COCO's captions
    benchmarks: [dev]
    rows:
      IFCap: &ifcap_row {seeds: *ifcaps, settings: *votes, datastore: "@coco_text"}
      DeCap: {model: "@decap", settings: *projected, datastore: "@coco_text"}
      NES: &nes_row {seeds: *neses, settings: *filtered, datastore: "@coco_text"}
      NES from text: &text_row {model: "@nes_text", settings: *filtered, datastore: "@coco_text"}
  ablation:  # NES, Tables 5 and 10. Filtering is off in two readings: IFCap's votes decide, or every entity passes.
    benchmarks: [dev]
    rows:
      NES: *nes_row
      No suppression: &unsuppressed_row {<<: *nes_row, seeds: ["@unsuppressed", "@unsuppressed_2", "@unsuppressed_3"]}
      No filtering: {<<: *nes_row, settings: *votes}
      Neither: {<<: *unsuppressed_row, settings: *votes}
      Neither, every entity: {<<: *text_row, model: "@unsuppressed", settings: {entity_source: all}}
      Image retrieval alone: {<<: *text_row, model: "@retrieval_only", settings: *votes}
      No images: *text_row
      No images, no suppression: {<<: *text_row, model: "@ifcap"}
      No images, no filtering: {<<: *text_row, settings: *votes}
      No part: *ifcap_row
  readings:  # of equation 8, each with the first seed
    benchmarks: [dev]
    rows:
      No suppression: {<<: *text_row, model: "@unsuppressed"}
      Parts over a threshold: {<<: *text_row, model: "@nes"}
      The top head: {<<: *text_row, model: "@nes_heads"}
      The top token: {<<: *text_row, model: "@nes_tokens"}
      The top dimensions: {<<: *text_row, model: "@nes_dimensions"}
  from_coco:  # NES, Table 1, and Table 3 with unfamiliar things in place of nocaps
    benchmarks: [dev, things]
    rows:
      IFCap: {model: "@coco_ifcap", settings: *votes}
      ViECap: {model: "@coco_viecap", settings: *classified}
      DeCap: {model: "@coco_decap", settings: *projected}
      NES: {model: "@coco_nes", settings: *filtered}
  see_or_guess:  # its Tables 1 and 2
    benchmarks: [masked, dev]
    rows: {Control: "@control", ObjL: "@objl", ObjMLM: "@objmlm", TE: "@te", NDE: "@nde", "NDE, alpha 0.6": "@nde_low_alpha"}

verdicts:
  nes_verdicts:
    claims:
      - claim: "NES beats IFCap on COCO after training on Flickr30k (CIDEr)"
        paper: "69.9 against 60.7"
        differs: "SigLIP 2, and an adapter in GPT-2, on 30,000 captions, with real photos for the synthetic ones"
        table: cross_domain
        row: NES
        against: IFCap
        metric: cider
        expected: higher
      - claim: "It does so with COCO's text too (CIDEr)"
        paper: "87.5 against 76.3"
        differs: "the same"
        table: with_target_text
        row: NES
        against: IFCap
        metric: cider
        expected: higher
      - claim: "NES then invents fewer objects than IFCap (CHAIR_s)"
        paper: "12.1 against 22.8"
        differs: "the same"
        table: with_target_text
        row: NES
        against: IFCap
        metric: chair_s
        expected: lower
      - claim: "Without images, filtering and suppression add CIDEr to IFCap"
        paper: "77.7 against 76.3"
        differs: "one seed against three"
        table: with_target_text
        row: NES from text
        against: IFCap
        metric: cider
        expected: higher
      - claim: "NES beats IFCap in its own domain (CIDEr)"
        paper: "109.9 against 108.0"
        differs: "one seed each, with photos for under a third of the captions"
        table: from_coco
        row: NES
        against: IFCap
        metric: cider
        expected: higher
      - claim: "NES is better on unfamiliar photos"
        paper: "72.6 against 60.2 CIDEr, out of domain"
        differs: "the share that name their subject on things/dev, for nocaps"
        table: from_coco
        row: NES
        against: IFCap
        metric: named
        expected: higher
      - claim: "Retrieving with images invents fewer objects (CHAIR_s)"
        paper: "8.4 against 22.8"
        differs: "real photos; one seed against three"
        table: ablation
        row: Image retrieval alone
        against: No part
        metric: chair_s
        expected: lower
      - claim: "Retrieving with images and fusing them invents fewer (CHAIR_s)"
        paper: "8.6 against 22.8"
        differs: "real photos"
        table: ablation
        row: Neither
        against: No part
        metric: chair_s
        expected: lower
      - claim: "Filtering adds CIDEr"
        paper: "83.9 against 83.0"
        differs: "filtering off lets every entity pass, as the paper's text says; three seeds against one"
        table: ablation
        row: No suppression
        against: Neither, every entity
        metric: cider
        expected: higher
      - claim: "Filtering adds CIDEr, in the other reading"
        paper: "83.9 against 83.0"
        differs: "filtering off is IFCap's votes, as the paper's figures imply"
        table: ablation
        row: No suppression
        against: Neither
        metric: cider
        expected: higher
      - claim: "Filtering adds recall"
        paper: "44.1 against 40.8"
        differs: "the same"
        table: ablation
        row: No suppression
        against: Neither
        metric: recall
        expected: higher
      - claim: "Suppression adds CIDEr"
        paper: "87.5 against 83.9"
        differs: "the paper gives no threshold"
        table: ablation
        row: NES
        against: No suppression
        metric: cider
        expected: higher
      - claim: "Suppression removes invented objects (CHAIR_s)"
        paper: "stated, but its Table 5 has 12.1 against 11.8"
        differs: "the same"
        table: ablation
        row: NES
        against: No suppression
        metric: chair_s
        expected: lower
      - claim: "Synthetic images retrieve more accurately than text"
        paper: "Figure 3"
        differs: "Stable Diffusion was not run"
  see_or_guess_verdicts:
    claims:
      - claim: "TE names masked phrases less often"
        paper: "63.58 against 64.05"
        differs: "ClipCap on 1,823 photos, against a control that trains as long"
        table: see_or_guess
        row: TE
        against: Control
        metric: masked_chair_s
        expected: lower
      - claim: "NDE names masked phrases less often"
        paper: "63.04 against 64.05"
        differs: "the same"
        table: see_or_guess
        row: NDE
        against: Control
        metric: masked_chair_s
        expected: lower
      - claim: "NDE does so more than ObjL"
        paper: "63.04 against 64.64"
        differs: "the same"
        table: see_or_guess
        row: NDE
        against: ObjL
        metric: masked_chair_s
        expected: lower
      - claim: "NDE costs under 2 CIDEr on unmasked photos"
        paper: "125.70 against 126.92"
        differs: "the same"
        table: see_or_guess
        row: NDE
        against: Control
        metric: cider
        expected: higher
        margin: 2
      - claim: "A lower alpha removes more masked phrases"
        paper: "Figure 7"
        differs: "ClipCap for BLIP-2; alpha 0.6 against 0.95"
        table: see_or_guess
        row: NDE, alpha 0.6
        against: NDE
        metric: masked_chair_s
        expected: lower
      - claim: "It does so at no cost on unmasked photos (within 2 CIDEr)"
        paper: "Figure 7, by BLEU-4"
        differs: "the same"
        table: see_or_guess
        row: NDE, alpha 0.6
        against: NDE
        metric: cider
        expected: higher
        margin: 2
      - claim: "People find the captions more faithful"
        paper: "0.76 against 0.69"
        differs: "nobody rated them"
