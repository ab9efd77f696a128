"""Where each name of an earlier release is now. Paths are inside `nes_hf`, with a colon before a name in a module."""

MOVES = {
    # Modules. The old name is the very same module, so patching either reaches both.
    "cards": "hub.cards",
    "checkpoints": "hub.loading",
    "counterfactual.captioners": "captioners.kinds",
    "counterfactual.transformers_captioners": "captioners.transformers_captioners",
    "evaluation.experiments": "experiments.experiment",
    "modeling.describing": "modeling.drafts",
    "modeling.products": "modeling.onednn",
    "preparation.paraphrasing": "experiments.paraphrasing",
    "processes": "preparation.processes",
    "publishing": "hub.publishing",
    "sheets": "data.sheets",
    "training.noise": "preparation.noise",
    "training.starter": "experiments.starter",
    "yaml_files": "data.recipes",
    # Names in modules, several at once where they went to one module and kept their names.
    "captioning:DETAILS Summary caption_photos": "captioning.run",
    "captioning:caption_batches": "compat.adapters",
    "captioning:load_model": "hub.loading",
    "counterfactual.attribution:DECOYS add_attribution": "evaluation.masked",
    "counterfactual.captioners:Sight": "captioners.base:Encoding",
    "counterfactual.cases:see_rows": "counterfactual.cases:encode_rows",
    "counterfactual.transformers_captioners:KINDS": "captioners.kinds:CAPTIONERS",
    "data.captions:open_dataset": "data.hub_datasets",
    "data.captions:read_json_file": "data.text_files",
    "data.folders:check_new_file check_new_folder check_writable": "data.destinations",
    "demo:account_html": "demo:description_html",
    "demo:respond": "compat.adapters",
    "evaluation.calibration:Sample fit_logistic": "evaluation.logistic",
    "evaluation.experiments:SECTIONS": "experiments.plans",
    "evaluation.running:predict_readings read_photos": "compat.adapters",
    "evaluation.scoring:evaluate_predictions": "evaluation.evaluating",
    "modeling.confidence:caption_signals": "compat.adapters",
    "modeling.describing:Description": "modeling.description",
    "modeling.describing:account draft_captions evidence_of rank": "compat.adapters",
    "modeling.encoders:auto_options split_revision": "modeling.hub_names",
    "modeling.parts:publish_draft": "compat.adapters",
    "modeling.products:OneDnnProducts": "modeling.onednn:OneDnnMatmul",
    "modeling.products:quick_products": "modeling.onednn:onednn_matmul",
    "preparation.embedding:look_at_photos": "preparation.embedding:encode_photo_files",
    "training.batches:own_slices": "training.batches:process_slices",
    "training.run:INCIDENTAL RUN_FILE": "training.run_folder",
    "training.run:last_checkpoint": "training.step_folders",
}
# Members by class, old to new. A subclass may override either name. One with a colon is a function in `adapters`.
MEMBERS = {
    "captioners.base:Captioner": {"see": "encode_photos", "imagine": "encode_texts"},
    "counterfactual.cases:Case": {"sight": "encoding"},
    "modeling.confidence:Evidence": {
        "noun": "noun_chance",
        "familiar": "familiar_chance",
        "signals": ":signals",
        "familiarity": ":familiarity",
    },
    "modeling.encoders:Encoder": {"look": "encode_pixels", "_look": "_run_photo_tower", "_read": "_run_text_tower"},
}
# Arguments by module, new to old.
ARGUMENTS = {
    **{f"captioners.{name}": {"encodings": "sights"} for name in ("base", "nes", "transformers_captioners")},
    **{
        name: {"tower_outputs": "looks"} for name in ("modeling.encoders", "preparation.alignment", "preparation.folds")
    },
    "modeling.aligned_encoder": {"tower_outputs": "looks", "tower_width": "looks"},
    "counterfactual.cases": {"encoding": "sight"},
}
