import json
from pathlib import Path

from huggingface_hub import ModelCard
from stand_in_hub import TOKEN

SESSION = """
import json, sys
import nes_hf
from nes_hf.cli import main
from transformers import pipeline

world, work, token, flags = *sys.argv[1:4], json.loads(sys.argv[4])
assert main(["push", "me/model", "--model", f"{world}/model"]) == 2
# A model whose towers are private repositories. The variables are the command line's way to pass a token.
import os
os.environ["HF_TOKEN"] = token
pairs = [(f"{world}/captions.json", f"{world}/images")]
nes_hf.align(pairs, f"{work}/encoder", vision="me/vision", text="me/text@v1", size=16, hidden=8, epochs=1)
nes_hf.train(**flags | {"encoder": f"{work}/encoder", "output_dir": f"{work}/model"})
expected = nes_hf.load_model(f"{work}/model").caption(f"{world}/images/1.png")[0].caption
assert not main(["push", "me/model", "--model", f"{work}/model", "--revision", "v2", "--scores", f"{work}/scores.json"])
del os.environ["HF_TOKEN"]

import shutil
shutil.rmtree(os.environ["HF_HUB_CACHE"])
pipe = pipeline("image-to-text", model="me/model", revision="v2", token=token, trust_remote_code=True)
assert pipe(f"{world}/images/1.png")[0]["generated_text"] == expected
shutil.rmtree(os.environ["HF_HUB_CACHE"])
options = {"revision": "v2", "cache_dir": f"{work}/own"}
for more in ({"token": token}, {"local_files_only": True}):  # without the token, the server would refuse
    model = nes_hf.NesModel.from_pretrained("me/model", **options, **more)
    assert model.caption(f"{world}/images/1.png")[0].caption == expected
    model.encoder.embed_texts(["a dog"])
assert not os.path.exists(os.environ["HF_HUB_CACHE"])
"""


def test_push_and_load_with_revision_token_cache_and_offline(hub, with_hub, world, checkpoint, flags, tmp_path):
    for name, branch in (("vision", "main"), ("text", "v1")):
        hub.add(f"me/{name}", branch, {path.name: path.read_bytes() for path in (world / name).iterdir()})
    (tmp_path / "scores.json").write_text('{"cider": 12.5}')
    assert "hf auth login" in with_hub(SESSION, world, tmp_path, TOKEN, json.dumps(flags, default=str))[1]
    files = hub.revisions["me/model", "v2"][1]
    assert {"datastore/index.faiss", "encoder/head.safetensors", "modeling_nes.py"} <= files.keys()
    card = ModelCard(files["README.md"].decode())
    assert (
        card.data.pipeline_tag == "image-to-text"
        and "| cider | `12.5` |" in card.text
        and "| max_steps | `4` |" in card.text
    )


UPLOADS = """
import json, sys
import nes_hf
from nes_hf.cli import main
from transformers import pipeline

work, token, flags = *sys.argv[1:3], json.loads(sys.argv[3])
hub = {"push_to_hub": True, "hub_token": token, "hub_model_id": "me/trained"}
nes_hf.train(**flags | hub | {"output_dir": f"{work}/model", "save_steps": 2, "overwrite": True})
run = flags | hub | {"output_dir": f"{work}/model", "save_steps": 2}
nes_hf.train(**run | {"hub_model_id": "me/shared", "public": True})
try:
    nes_hf.train(**run | {"hub_model_id": "me/public", "output_dir": f"{work}/refused"})
except ValueError as error:
    assert "is public" in str(error)
print(len(nes_hf.load_model("me/trained", token=token).datastore))
print(main(["push", "me/public", "--model", f"{work}/model", "--private", "--token", token]))
pipe = pipeline("image-to-text", model=f"{work}/model", trust_remote_code=True)
try:
    pipe.push_to_hub("me/public", private=True, token=token)
except ValueError as error:
    assert "is public" in str(error)
print(main(["export", "--model", "refused/model", "--output", f"{work}/out"]))
"""


def test_training_uploads_a_whole_model_and_no_secret(hub, with_hub, flags, tmp_path):
    hub.add("me/public", "main", {})
    (tmp_path / "model").mkdir()
    (tmp_path / "model" / "diary.txt").write_text("private")
    output, messages = with_hub(UPLOADS, tmp_path, TOKEN, json.dumps(flags, default=str))
    assert output.split()[-3:] == ["36", "2", "2"]
    uploaded = hub.revisions["me/trained", "main"][1]
    assert "me/trained" in hub.private and "diary.txt" not in uploaded and ".gitattributes" in uploaded
    assert hub.revisions["me/shared", "main"][1] and "me/shared" not in hub.private
    assert messages.count("Uploading the weights") == 2 and not (tmp_path / "refused" / "config.json").exists()
    saved = [path.read_bytes() for path in (tmp_path / "model").rglob("*") if path.is_file()]
    assert not any(TOKEN.encode() in content for content in [*uploaded.values(), *saved, (output + messages).encode()])
    assert "me/public exists and is public" in messages and not hub.revisions["me/public", "main"][1]
    assert "the Hub answered 403" in messages and "connect" not in messages


WAYS = """
import os, sys
import nes_hf
from nes_hf.cli import main

taught, work, os.environ["HF_TOKEN"] = sys.argv[1:]
model = nes_hf.load_model(taught)
pipe = nes_hf.NesPipeline(model=model, processor=model.processor)

def command(name, private=None):
    if main(["push", name, "--model", taught, *{None: [], True: ["--private"], False: ["--public"]}[private]]):
        raise nes_hf.NesError("refused")

ways = {
    "model": model.push_to_hub,
    "pipeline": pipe.push_to_hub,
    "save": lambda name, **asked: model.save_pretrained(f"{work}/saved", push_to_hub=True, repo_id=name, **asked),
    "function": lambda name, **asked: nes_hf.push(name, taught, **asked),
    "command": command,
}
for way, upload in ways.items():
    upload(f"me/{way}")
    upload(f"me/{way}-shared", private=False)
    try:
        upload("me/public")
    except nes_hf.NesError:
        print("refused")
nes_hf.push("me/by-keyword", taught, public=True)
command("me/command", private=False)
assert main(["push", "me/both", "--model", taught, "--public", "--private"]) == 2
"""


def test_every_way_to_upload_is_private_unless_asked_and_says_what_goes_to_whom(hub, with_hub, tmp_path):
    hub.add("me/public", "main", {})
    taught = Path(__file__).parent / "stored" / "v1" / "made" / "taught"
    output, messages = with_hub(WAYS, taught, tmp_path, TOKEN)
    ways = [f"me/{way}" for way in ("model", "pipeline", "save", "function", "command")]
    assert hub.private == set(ways) and output.count("refused") == 5 and not hub.revisions["me/public", "main"][1]
    contents = "36 datastore captions, 4 taught names, 3 taught sentences"
    for name in (*ways, *(f"{way}-shared" for way in ways), "me/by-keyword"):
        assert "taught/lessons.json" in hub.revisions[name, "main"][1]
        assert f"{contents} to {name}, which is {'private, for me' if name in ways else 'public'}" in messages
    assert messages.count("stays private") == 1 and ("me/both", "main") not in hub.revisions
