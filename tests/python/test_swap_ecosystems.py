"""A swap through the usual steps of timm, transformers, diffusers, PEFT and Ultralytics."""

import copy
import pickle

import diffusers
import diffusers.training_utils
import numpy as np
import onnx
import peft
import pytest
import selfgate.torch as sgt
import timm
import torch
import transformers
from PIL import Image
from selfgate.torch.marking import NO_BASE
from torch import nn
from torch.testing import assert_close

ADVICE = "swap_this_model_first_or_use_sgt_load"
SMALL = {
    "vocab_size": 32,
    "hidden_size": 16,
    "intermediate_size": 32,
    "num_hidden_layers": 2,
    "num_attention_heads": 2,
}


def kinds(model, example):
    return [site.activation for site in sgt.inspect(model, example)]


@pytest.fixture
def path(tmp_path):
    return tmp_path / "swap.pt"


def test_timm(path, tmp_path):
    def make():
        return timm.create_model("test_efficientnet", act_layer="silu").eval()

    x = torch.randn(20, 3, 32, 32)
    swapped = sgt.swap(make(), x[:1], "relu", [x])
    assert type(swapped.bn1) is timm.layers.BatchNormAct2d and type(swapped.bn1.act) is nn.ReLU
    average = timm.utils.ModelEmaV3(swapped)
    average.update(swapped)
    torch.save(average.module.state_dict(), path)
    with pytest.raises(RuntimeError, match=ADVICE):
        timm.models.load_checkpoint(make(), str(path))
    same = sgt.swap(make(), x[:1], "relu")
    timm.models.load_checkpoint(same, str(path))
    assert_close(same(x), swapped(x))
    timm.models.save_for_hf(swapped, tmp_path / "hub", safe_serialization=True)
    with pytest.raises(RuntimeError, match=ADVICE):
        timm.create_model(f"local-dir:{tmp_path / 'hub'}", pretrained=True)
    sgt.save(swapped, path)
    assert torch.equal(sgt.load(make(), path)(x), swapped(x))


def llama():
    return transformers.LlamaForCausalLM(transformers.LlamaConfig(**SMALL, use_cache=False)).eval()


def bert():
    return transformers.BertForMaskedLM(transformers.BertConfig(**SMALL)).eval()


def gpt2():
    config = transformers.GPT2Config(vocab_size=32, n_embd=16, n_layer=2, n_head=2, use_cache=False)
    return transformers.GPT2LMHeadModel(config).eval()


@pytest.fixture
def tokens():
    return torch.randint(32, (20, 6))


@pytest.mark.parametrize(
    ("make", "to"), [(llama, "relu"), (bert, "hardswish"), (gpt2, "silu"), (llama, "gelu_tanh")]
)
def test_the_config_says_the_swap(make, to, tokens, path, tmp_path):
    model = make()
    before = model.config.to_dict()
    swapped = sgt.swap(model, tokens[:1], to, [tokens])
    assert model.config.to_dict() == before
    sgt.save(swapped, path)
    for each in (swapped, sgt.load(make(), path)):
        each.save_pretrained(tmp_path / "hub")
        loaded, notes = type(model).from_pretrained(tmp_path / "hub", output_loading_info=True)
        assert not any(notes.values())
        assert set(kinds(loaded, tokens)) == {to}
        assert_close(loaded(tokens).logits, swapped(tokens).logits)


def test_load_leaves_a_config_that_others_share(tokens, path):
    model = llama()
    sgt.save(sgt.swap(model, tokens, "relu"), path)
    loaded = sgt.load(type(model)(model.config), path)
    assert (model.config.hidden_act, loaded.config.hidden_act) == ("silu", "relu")
    assert loaded.model.layers[0].self_attn.config is loaded.config


def test_what_the_config_cannot_say_stops_save_pretrained(tokens, path, tmp_path):
    part = sgt.swap(llama(), tokens, "relu", where="model.layers.0")
    after_whole = sgt.swap(sgt.swap(llama(), tokens, "gelu"), tokens, "relu", where="*.0.*")
    nameless = sgt.swap(llama(), tokens, "softplus")
    for each in (part, part.model, pickle.loads(pickle.dumps(part)), after_whole, nameless):
        with pytest.raises(ValueError, match=r"sgt\.save"):
            each.save_pretrained(tmp_path / "hub")
    assert not (tmp_path / "hub").exists()
    for each in (part, after_whole, nameless):
        with pytest.raises(KeyError, match=r"sgt\.save"):
            type(each)(each.config)
    assert copy.deepcopy(part).generate(tokens[:1], max_new_tokens=2).shape == (1, 8)
    assert sgt.swap(part, tokens, "silu", where="relu").config.hidden_act == "silu"
    sgt.swap(part, tokens, "relu").save_pretrained(tmp_path / "hub")
    sgt.save(part, path)
    assert torch.equal(sgt.load(llama(), path)(tokens).logits, part(tokens).logits)


def test_a_swapped_part_stops_the_model_around_it(tmp_path):
    model = llama()
    layer = model.model.layers[0]
    layer.mlp = sgt.swap(layer.mlp, torch.randn(1, 16), "relu")
    for each in (model, pickle.loads(pickle.dumps(model))):
        with pytest.raises(ValueError, match=r"sgt\.save"):
            each.save_pretrained(tmp_path)
    assert not list(tmp_path.glob("*.safetensors"))


def test_an_option_that_forward_reads_stays(tokens):
    class Reading(transformers.LlamaForCausalLM):
        def forward(self, tokens):
            return super().forward(tokens).logits * {"silu": 2}[self.config.hidden_act]

    part = sgt.swap(Reading(llama().config), tokens, "relu", where="model.layers.0")
    assert kinds(part, tokens) == ["relu", "silu"]


@pytest.mark.parametrize("swapped", ["before", "after", "part"])
def test_an_adapter_says_how_to_get_its_base(swapped, tokens, tmp_path):
    llama().save_pretrained(tmp_path / "base")
    model = transformers.LlamaForCausalLM.from_pretrained(tmp_path / "base")
    if swapped == "before":
        model = sgt.swap(model, tokens, "relu")
    if swapped == "part":
        model.model = sgt.swap(model.model, tokens, "relu")
    model = peft.get_peft_model(model, peft.LoraConfig(r=2, task_type="CAUSAL_LM"))
    if swapped == "after":
        model = sgt.swap(model, tokens, "relu")
    model.save_pretrained(tmp_path / "adapter")
    with pytest.raises(OSError, match=r"sgt\.load.*PeftModel\.from_pretrained"):
        peft.AutoPeftModelForCausalLM.from_pretrained(tmp_path / "adapter")


def test_an_adapter_does_not_name_the_original_as_its_base(tokens, tmp_path):
    llama().save_pretrained(tmp_path / "base")
    base = transformers.LlamaForCausalLM.from_pretrained(tmp_path / "base")
    config = peft.LoraConfig(r=2, task_type="CAUSAL_LM", init_lora_weights=False)
    tuned = peft.get_peft_model(sgt.swap(base, tokens, "relu"), config).eval()
    tuned.save_pretrained(tmp_path / "adapter")
    assert peft.PeftConfig.from_pretrained(tmp_path / "adapter").base_model_name_or_path == NO_BASE
    wanted = tuned(tokens).logits
    again = peft.PeftModel.from_pretrained(sgt.swap(base, tokens, "relu"), tmp_path / "adapter")
    assert_close(again(tokens).logits, wanted)
    tuned.merge_and_unload().save_pretrained(tmp_path / "merged")
    merged = transformers.LlamaForCausalLM.from_pretrained(tmp_path / "merged")
    assert_close(merged(tokens).logits, wanted)


def test_a_head_that_calls_a_global_module(tokens, path):
    def make():
        return transformers.RobertaForMaskedLM(transformers.RobertaConfig(**SMALL)).eval()

    swapped = sgt.swap(make(), tokens, "relu")
    assert kinds(swapped, tokens) == ["relu"] * 3 and kinds(make(), tokens) == ["gelu"] * 3
    sgt.save(swapped, path)
    assert torch.equal(sgt.load(make(), path)(tokens).logits, swapped(tokens).logits)


def whisper():
    sizes = {"layers": 1, "attention_heads": 2, "ffn_dim": 16}
    config = transformers.WhisperConfig(
        **{f"{half}_{key}": x for half in ("encoder", "decoder") for key, x in sizes.items()},
        **{f"{name}_token_id": 1 for name in ("pad", "bos", "eos", "decoder_start")},
        vocab_size=32, num_mel_bins=8, d_model=16, max_source_positions=10,
        max_target_positions=16, begin_suppress_tokens=None,
    )  # fmt: skip
    return transformers.WhisperForConditionalGeneration(config).eval()


def test_whisper(tokens, path, tmp_path):
    sound = torch.randn(20, 8, 20)
    inputs = {"input_features": sound, "decoder_input_ids": tokens, "use_cache": False}
    model = whisper()
    swapped = sgt.swap(model, inputs, "relu", [inputs])
    assert kinds(model, inputs) == ["gelu"] * 4
    wanted, words = swapped(**inputs).logits, swapped.generate(sound[:1], max_new_tokens=4)
    sgt.save(swapped, path)
    for each in (
        copy.deepcopy(swapped),
        pickle.loads(pickle.dumps(swapped)),
        sgt.load(whisper(), path),
    ):
        assert kinds(each, inputs) == ["relu"] * 4
        assert torch.equal(each(**inputs).logits, wanted)
        assert torch.equal(each.generate(sound[:1], max_new_tokens=4), words)
        assert len(each(**inputs, output_hidden_states=True).encoder_hidden_states) == 2
        with pytest.raises(ValueError, match=r"sgt\.save"):
            each.save_pretrained(tmp_path / "hub")
    assert_close(torch.export.export(swapped, (), inputs).module()(**inputs).logits, wanted)
    one = sgt.swap(model, inputs, "relu", where="model.encoder:1")
    assert kinds(one, inputs) == ["gelu", "relu", "gelu", "gelu"]


def test_the_experts_of_gpt_oss_are_named(tokens):
    config = transformers.GptOssConfig(
        **SMALL, head_dim=8, num_key_value_heads=2, num_local_experts=2, num_experts_per_tok=1
    )
    with pytest.raises(ValueError, match=r"'model.layers.0.mlp.experts.*layers.1.*`where`"):
        sgt.swap(transformers.GptOssForCausalLM(config), tokens, "relu")


def unet():
    return diffusers.UNet2DConditionModel(
        block_out_channels=(8,), down_block_types=("DownBlock2D",), up_block_types=("UpBlock2D",),
        layers_per_block=1, norm_num_groups=2, cross_attention_dim=8, attention_head_dim=2,
    ).eval()  # fmt: skip


def test_diffusers(path, tmp_path):
    inputs = torch.randn(2, 4, 8, 8), torch.tensor([3, 500]), torch.randn(2, 3, 8)
    swapped = sgt.swap(unet(), inputs, "relu", where="silu")
    swapped.save_pretrained(tmp_path / "hub")
    loaded, notes = type(swapped).from_pretrained(tmp_path / "hub", output_loading_info=True)
    assert loaded.config.act_fn == "relu" and not any(notes.values())
    assert_close(loaded(*inputs).sample, swapped(*inputs).sample)
    whole = sgt.swap(unet(), inputs, "relu")  # No option reaches the GELU of its attention.
    assert set(kinds(whole, inputs)) == {"relu"}
    with pytest.raises(ValueError, match=r"sgt\.save"):
        diffusers.DDPMPipeline(whole, diffusers.DDPMScheduler()).save_pretrained(tmp_path / "all")
    sgt.save(whole, path)
    assert torch.equal(sgt.load(unet(), path)(*inputs).sample, whole(*inputs).sample)


def test_diffusers_does_not_rebuild_the_old_activations(path, tmp_path):
    def make():
        return diffusers.AutoencoderKL(block_out_channels=(8,), norm_num_groups=2).eval()

    x = torch.randn(1, 3, 8, 8)
    swapped = sgt.swap(make(), x, "relu")
    average = diffusers.training_utils.EMAModel(
        swapped.parameters(), model_cls=type(swapped), model_config=swapped.config
    )
    with pytest.raises(ValueError, match=r"sgt\.save"):
        average.save_pretrained(tmp_path / "average")
    swapped.save_config(tmp_path)
    with pytest.raises(ValueError, match=r"sgt\.save"):
        type(swapped).from_config(swapped.load_config(tmp_path))
    sgt.save(swapped, path)
    for each in (make(), copy.deepcopy(swapped)):
        assert torch.equal(sgt.load(each, path)(x).sample, swapped(x).sample)
        assert each.config.act_fn == swapped.config.act_fn


YAML = """nc: 2
backbone:
  - [-1, 1, Conv, [8, 3, 2]]
  - [-1, 1, Conv, [16, 3, 4]]
  - [-1, 1, C2f, [16, True]]
head:
  - [[2], 1, Detect, [nc]]
"""
PICTURE = torch.rand(1, 3, 32, 32, generator=torch.Generator().manual_seed(0))


@pytest.fixture
def make_yolo(ultralytics, tmp_path):
    (tmp_path / "tiny.yaml").write_text(YAML)
    return lambda: ultralytics.YOLO(tmp_path / "tiny.yaml", "detect")


@pytest.fixture(params=["wrapper", "network", "loaded"])
def swapped_yolo(request, make_yolo, path):
    def swapped(where):
        yolo = make_yolo()
        yolo.predict(PICTURE)  # Its predictor now holds the old model.
        if request.param == "wrapper":
            return sgt.swap(yolo, PICTURE, "relu", where=where)
        if request.param == "network":
            yolo.model = sgt.swap(yolo.model, PICTURE, "relu", where=where)
        else:
            sgt.save(sgt.swap(make_yolo(), PICTURE, "relu", where=where), path)
            sgt.load(yolo.model, path)
        return yolo

    return swapped


@pytest.fixture
def training(ultralytics, tmp_path, monkeypatch):
    monkeypatch.setattr("ultralytics.data.utils.check_font", lambda *_: None)  # A download.
    for folder in ("images", "labels"):
        (tmp_path / folder).mkdir()
    for k in range(2):
        Image.fromarray(np.full((32, 32, 3), 99 * k, np.uint8)).save(tmp_path / f"images/{k}.png")
        (tmp_path / f"labels/{k}.txt").write_text(f"{k} 0.5 0.5 0.5 0.5")
    data = tmp_path / "data.yaml"
    data.write_text(f"path: {tmp_path}\ntrain: images\nval: images\nnames: [a, b]")
    options = {"epochs": 1, "imgsz": 32, "batch": 2, "workers": 0, "amp": False, "plots": False}
    return options | {"data": data, "project": tmp_path / "runs", "device": "cpu"}


@pytest.mark.parametrize("where", [None, "model.0"])
def test_yolo_keeps_the_swap(where, swapped_yolo, make_yolo, ultralytics):
    yolo = swapped_yolo(where)
    wanted = ["relu"] + ["silu" if where else "relu"] * 9 + ["sigmoid"]
    assert kinds(yolo, PICTURE) == wanted
    yolo.predict(PICTURE)
    assert kinds(yolo.predictor.model.model, PICTURE) == wanted
    yolo.save("saved.pt")
    assert kinds(ultralytics.YOLO("saved.pt"), PICTURE) == wanted
    assert kinds(yolo.fuse(), PICTURE) == wanted
    graph = onnx.load(yolo.export(format="onnx", imgsz=32, simplify=False)).graph
    assert [node.op_type for node in graph.node].count("Relu") == wanted.count("relu")
    assert set(kinds(make_yolo(), PICTURE)) == {"silu", "sigmoid"}


def test_yolo_trains_a_whole_swap(swapped_yolo, training):
    yolo = swapped_yolo(None)
    weights = yolo.model.model[0].conv.weight.detach().clone()
    yolo.train(**training, optimizer="SGD", lr0=1e-9, warmup_epochs=0)
    assert set(kinds(yolo, PICTURE)) == {"relu", "sigmoid"}
    assert_close(yolo.model.model[0].conv.weight, weights, rtol=1e-3, atol=1e-4)


def test_yolo_has_its_swap_after_training(make_yolo, training, ultralytics, path):
    yolo = sgt.swap(make_yolo(), PICTURE, "relu")
    yolo.train(**training)
    with pytest.raises(RuntimeError, match=ADVICE):
        make_yolo().model.load_state_dict(yolo.model.state_dict())
    with pytest.raises(ValueError, match=r"sgt\.load"):
        make_yolo().load(yolo.trainer.best)
    bare = torch.load(yolo.trainer.best, weights_only=False)["model"].float()
    second = [sgt.swap(each, PICTURE, "hardswish", where="model.0") for each in (yolo, bare)]
    for each in (yolo, ultralytics.YOLO(yolo.trainer.best), bare, *second):
        sgt.save(each, path)
        assert kinds(sgt.load(make_yolo(), path), PICTURE) == kinds(each, PICTURE)


def test_yolo_resumes_a_whole_swap(make_yolo, training, ultralytics):
    def interrupt(trainer):
        raise InterruptedError

    yolo = sgt.swap(make_yolo(), PICTURE, "relu")
    yolo.add_callback("on_model_save", interrupt)
    with pytest.raises(InterruptedError):
        yolo.train(**training | {"epochs": 2})
    resumed = ultralytics.YOLO(yolo.trainer.last)
    resumed.train(resume=True)
    assert resumed.trainer.start_epoch == 1
    assert set(kinds(resumed, PICTURE)) == {"relu", "sigmoid"}


def test_yolo_says_that_a_layer_fixes_its_activation(ultralytics):
    swapped = sgt.swap(ultralytics.YOLO("yolov10n.yaml").model, PICTURE, "relu")
    with pytest.raises(ValueError, match=r"layers that fix their own\. Pass a trainer"):
        type(swapped)(swapped.yaml, verbose=False)


def test_yolo_trains_a_partial_swap_only_with_a_trainer(swapped_yolo, training, ultralytics):
    yolo = swapped_yolo("model.0")
    yolo.save("saved.pt")
    for each in (yolo, ultralytics.YOLO("saved.pt")):
        with pytest.raises(ValueError, match="get_model returns the swapped model"):
            each.train(**training)

    class Trainer(ultralytics.models.yolo.detect.DetectionTrainer):
        def get_model(self, cfg=None, weights=None, verbose=True):
            return weights

    yolo.train(trainer=Trainer, **training)
    assert kinds(yolo, PICTURE)[:2] == ["relu", "silu"]


@pytest.mark.parametrize("where", [None, "model.0"])
def test_yolo_does_not_take_the_weights_alone(where, make_yolo, training):
    swapped = sgt.swap(make_yolo(), PICTURE, "relu", where=where)
    swapped.save("saved.pt")
    for weights in (swapped.model, "saved.pt"):
        with pytest.raises(ValueError, match=r"sgt\.load"):
            make_yolo().load(weights)
    with pytest.raises(ValueError, match=r"sgt\.load"):
        make_yolo().train(**training, pretrained="saved.pt")


@pytest.mark.parametrize("name", ["yolov8n", "yolo26n"])
def test_the_stock_models(name, ultralytics):
    model = ultralytics.YOLO(f"{name}.yaml").model
    sites = sgt.inspect(model, PICTURE)
    assert [site.name for site in sites[:2]] == ["model.0.act", "model.1.act"]
    swapped = sgt.swap(model, PICTURE, "hardswish")
    assert not any(isinstance(module, nn.SiLU) for module in swapped.modules())
    assert "hardswish" in kinds(type(model)(swapped.yaml, verbose=False), PICTURE)
