"""`sw.patch`, against the same model unpatched."""

import copy
import inspect
import pickle
import types
from unittest import mock

import pytest
import torch
from torch.testing import assert_close

import stridewise as sw

transformers = pytest.importorskip("transformers")

FAMILIES = ["llama", "mistral", "qwen2", "qwen3", "gemma", "gemma2", "gemma3_text"]
PRETRAINED = "HuggingFaceTB/SmolLM2-135M-Instruct"


def small_model(family="llama", device="cpu", kind=transformers.AutoModelForCausalLM, **settings):
    """Its norms' weights are random too, and its logits large enough to meet their cap."""
    sizes = {"hidden_size": 32, "intermediate_size": 48, "num_hidden_layers": 2, "vocab_size": 50, "head_dim": 8}
    heads = {"num_attention_heads": 4, "num_key_value_heads": 2, "sliding_window": 4, "pad_token_id": 0}
    cap = {"final_logit_softcapping": 2.0} if family in ("gemma2", "gemma3_text") else {}
    torch.manual_seed(0)
    model = kind.from_config(transformers.AutoConfig.for_model(family, **sizes | heads | cap | settings))
    for each in model.parameters():
        each.data.add_(torch.randn_like(each), alpha=0.2)
    return model.to(device)


def pair(*args, **settings):
    model = small_model(*args, **settings)
    reference = copy.deepcopy(model)
    sw.patch(model)
    return model, reference


def batch(device="cpu"):
    """The first sample is padded."""
    tokens = torch.randint(1, 50, (2, 9), generator=torch.Generator().manual_seed(1)).to(device)
    mask = torch.ones_like(tokens)
    mask[0, 6:] = 0
    return {"input_ids": tokens, "attention_mask": mask, "labels": tokens.masked_fill(mask == 0, -100)}


def step(model, *args, **given):
    model.zero_grad()
    loss = model(*args, **given)[0]
    loss.backward()
    return [loss.detach(), *(each.grad for each in model.parameters())]


def assert_near(ours, theirs, tolerance=1e-4):
    for own, expected in zip(ours, theirs, strict=True):
        assert own.dtype == expected.dtype
        assert (own.float() - expected.float()).norm() <= tolerance * expected.float().norm()


@pytest.mark.parametrize("family", FAMILIES)
def test_the_loss_the_gradients_and_the_text(device, family):
    models, given = pair(family, device), batch(device)
    assert_near(*(step(each, **given) for each in models))
    assert models[0](**given).logits is None
    with torch.no_grad():
        assert_near(*(each.eval()(**given)[:2] for each in models))
    assert_close(*(each.generate(given["input_ids"][1:], max_new_tokens=3, do_sample=False) for each in models))


@pytest.mark.parametrize("cache", ["dynamic", "static"])
@pytest.mark.parametrize("family", ["llama", "mistral", "gemma2"])
def test_decoding_a_padded_batch_repeats_no_keys(device, family, cache, monkeypatch):
    models, given = pair(family, device, num_attention_heads=8, attn_implementation="sdpa"), batch(device)
    prompt = {name: given[name].flip(1) for name in ("input_ids", "attention_mask")}
    settings = {"max_new_tokens": 4, "do_sample": False, "output_logits": True, "return_dict_in_generate": True}
    settings |= {"cache_implementation": cache, "disable_compile": True}
    expected = models[1].generate(**prompt, **settings).logits
    repeat = mock.Mock(wraps=transformers.integrations.sdpa_attention.repeat_kv)
    monkeypatch.setattr(transformers.integrations.sdpa_attention, "repeat_kv", repeat)
    assert_near(models[0].generate(**prompt, **settings).logits, expected)
    assert repeat.call_count == 2 * 2  # for the prompt, the keys and the values of each layer


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("heads", [1, 4])
def test_a_decoding_step_with_any_mask_and_its_gradients(device, heads, dtype):
    models, tokens = [each.to(dtype) for each in pair("llama", device, sliding_window=None)], batch(device)["input_ids"]
    mask = torch.randn(2, heads, 1, 9, device=device, dtype=dtype)
    results = []
    for model in models:
        cache = model(tokens[:, :-1]).past_key_values
        logits = model(tokens[:, -1:], attention_mask=mask, past_key_values=cache).logits
        results.append([logits, *torch.autograd.grad(logits.square().sum(), [*model.model.layers[0].parameters()])])
    assert_near(*results, 1e-4 if dtype == torch.float32 else 0.1)


def test_a_replaced_attention_backend_is_honoured(monkeypatch):
    (model, _), backends = pair(), transformers.modeling_utils.ALL_ATTENTION_FUNCTIONS
    own = mock.Mock(wraps=backends["sdpa"])
    monkeypatch.setitem(backends, "sdpa", own)
    model(torch.ones(1, 1, dtype=torch.int64), attention_mask=torch.zeros(1, 1, 1, 1))
    assert own.call_count == 2


def test_real_weights():
    try:
        tokenizer = transformers.AutoTokenizer.from_pretrained(PRETRAINED)
        model = transformers.AutoModelForCausalLM.from_pretrained(PRETRAINED, dtype=torch.float32)
    except OSError as failure:
        pytest.skip(f"{PRETRAINED} cannot be downloaded: {failure}")
    question = [{"role": "user", "content": "What is the capital of France?"}]
    prompt = tokenizer.apply_chat_template(question, add_generation_prompt=True, return_tensors="pt")

    def run():
        text = model.generate(**prompt, max_new_tokens=8, do_sample=False)
        return tokenizer.decode(text[0]), step(model, text, labels=text)

    expected_text, expected = run()
    assert len(sw.patch(model).swapped) == 5 * 30 + 2
    text, found = run()
    assert text == expected_text and "Paris" in text
    assert_near(found, expected, 1e-3)


def test_each_swap_runs(device, passes):
    model, _ = pair("llama", device)
    model(**batch(device))
    names = [each.plan.title for each in passes]
    assert names == ["rms_norm", "rotary", "rotary", "add_then_norm", "swiglu"] * 2 + ["rms_norm", "cross_entropy"]


@pytest.mark.parametrize("family", ["qwen3", "gemma2"])
@pytest.mark.parametrize("stored", [torch.bfloat16, torch.float32])
def test_in_bfloat16_and_under_autocast_it_is_as_near_to_float32(device, family, stored):
    models, given = [each.to(stored) for each in pair(family, device)], batch(device)
    exact = torch.cat([each.flatten() for each in step(copy.deepcopy(models[1]).float(), **given)])
    with torch.autocast(device, torch.bfloat16, enabled=stored == torch.float32):
        ours, theirs = (torch.cat([x.flatten() for x in step(each, **given)]) for each in models)
    assert (ours - exact).norm() < 1.5 * (theirs - exact).norm()


@pytest.mark.parametrize("activation", ["swish", "gelu", "gelu_new"])
def test_other_activations(activation):
    assert_near(*(step(each, **batch()) for each in pair(hidden_act=activation, mlp_bias=True)), 1e-5)


def test_the_arguments_of_the_loss():
    models, given = pair(), batch()
    tokens = given["input_ids"]
    for more in [
        {"num_items_in_batch": torch.tensor(40)},
        {"labels": tokens, "ignore_index": int(tokens[1, 3])},
        {"shift_labels": tokens.flip(1)},
        {"logits_to_keep": 3, "labels": tokens[:, -3:]},
        {"return_dict": False},
    ]:
        assert_near(*(step(each, **given | more) for each in models))
    assert_near(*(step(each, tokens, None, None, None, None, tokens) for each in models))
    assert_near(*(each(**given, output_hidden_states=True).hidden_states for each in models))


def test_a_perceptron_keeps_only_the_gate_and_the_up_projection(device):
    ours, theirs = (each.model.layers[0].mlp for each in pair("llama", device))
    x, kept = torch.randn(2, 3, ours.hidden_size, device=device, requires_grad=True), []
    with torch.autograd.graph.saved_tensors_hooks(lambda saved: kept.append(saved) or saved, lambda saved: saved):
        ours(x)
    wide = {each.data_ptr() for each in kept if each.numel() == 6 * ours.intermediate_size}
    assert len(wide) == 2

    def second_order(perceptron):
        (first,) = torch.autograd.grad(perceptron(x).square().sum(), perceptron.down_proj.weight, create_graph=True)
        return torch.autograd.grad(first.square().sum(), [x, *perceptron.parameters()])

    assert_near(second_order(ours), second_order(theirs))


def test_checkpointing(device):
    models = pair("llama", device)
    models[0].gradient_checkpointing_enable()
    assert_near(*(step(each, **batch(device), use_cache=False) for each in models))


def test_compiles_whole_beside_an_unpatched_model(device, passes):
    models, given = pair("llama", device, num_hidden_layers=1), batch(device)
    compiled = [torch.compile(each, fullgraph=True, backend="aot_eager") for each in models]
    theirs = step(compiled[1], **given)
    assert not passes
    assert_near(step(compiled[0], **given), theirs)
    assert {each.plan.title for each in passes} >= {"rotary", "add_then_norm", "swiglu", "cross_entropy"}


def test_a_decoding_step_compiles_whole(device):
    models, tokens = pair("llama", device, num_hidden_layers=1, sliding_window=None), batch(device)["input_ids"]
    mask, logits = torch.arange(9, device=device).view(1, 1, 1, 9) % 3 > 0, []
    forwards = torch.compile(models[0], fullgraph=True, backend="aot_eager"), models[1]
    with torch.no_grad():
        for model, forward in zip(models, forwards, strict=True):
            cache = model(tokens[:, :-1]).past_key_values
            logits.append(forward(tokens[:, -1:], attention_mask=mask, past_key_values=cache).logits)
    assert_near(*logits)


def test_hooks_and_later_changes_are_honoured():
    models = pair()
    for model in models:
        first, second = model.model.layers
        first.post_attention_layernorm.register_forward_hook(lambda module, given, result: 2 * result)
        first.mlp.act_fn.register_forward_pre_hook(lambda module, given: given[0] + 1)
        second.input_layernorm, second.mlp.act_fn = torch.nn.Identity(), torch.nn.Tanh()
        model.lm_head = torch.nn.Sequential(model.lm_head, torch.nn.Tanh())
    assert_near(*(step(each, **batch()) for each in models))


def test_global_hooks_are_honoured():
    models = pair()
    doubled = [part for each in models for part in (each.lm_head, each.model.layers[0].input_layernorm)]
    with torch.nn.modules.module.register_module_forward_hook(lambda own, _, y: 2 * y if own in doubled else None):
        assert_near(*(step(each, **batch()) for each in models))


def test_a_replaced_rotation_is_honoured_or_refused(monkeypatch):
    models = pair()
    monkeypatch.setattr(inspect.getmodule(type(models[1])), "apply_rotary_pos_emb", lambda q, k, *_: (q, k))
    assert_near(*(step(each, **batch()) for each in models))
    with pytest.raises(ValueError, match="apply_rotary_pos_emb replaced"):
        sw.patch(models[1])


def test_a_quantised_head_keeps_its_own_product():
    quantization, models = pytest.importorskip("torchao.quantization"), pair()
    for each in models:
        quantization.quantize_(each, quantization.Int8WeightOnlyConfig(), lambda _, name: name == "lm_head")
    assert_near(*(each(**batch())[:2] for each in models))


def test_a_subclass_and_a_forward_that_was_unwrapped():
    model, reference = small_model(), small_model()
    model.__class__ = own = type("Own", (type(model),), {})
    patch = sw.patch(model)
    assert_near(*(step(each, **batch()) for each in (model, reference)))
    model.forward = types.MethodType(type(model).forward, model)
    patch.undo()
    assert type(model) is own and model(**batch()).logits is not None


def test_it_changes_one_instance_and_is_undone(tmp_path):
    model, other = small_model(), small_model()
    parameters, classes = list(model.parameters()), [type(each) for each in model.modules()]
    patch = sw.patch(torch.nn.Sequential(model))
    assert patch.swapped["0.model.layers.1.mlp"] == "gated activation"
    assert "LlamaForCausalLM" in str(patch) and "rotary embedding and decoding by groups (2)" in str(patch)
    assert [type(each) for each in other.modules()] == classes and other(**batch()).logits is not None
    assert all(a is b for a, b in zip(parameters, model.parameters(), strict=True))
    assert_close(model.state_dict(), other.state_dict(), rtol=0, atol=0)
    assert inspect.signature(model.forward) == inspect.signature(other.forward)

    model.save_pretrained(tmp_path)
    loaded = transformers.AutoModelForCausalLM.from_pretrained(tmp_path)
    assert loaded.config.architectures == ["LlamaForCausalLM"] and type(loaded) is type(other)
    copies = copy.deepcopy(model), pickle.loads(pickle.dumps(model))
    patch.undo()
    assert [type(each) for each in model.modules()] == classes and not patch.swapped
    for each in copies:
        assert each(**batch()).logits is None
        sw.patch(each).undo()
        assert_close(step(each, **batch()), step(other, **batch()), rtol=0, atol=0)


def test_with_the_logits_kept_and_with_other_heads():
    model, reference = pair()
    assert "" not in sw.patch(model, loss=False).swapped
    assert_near(*(each(**batch())[:2] for each in (model, reference)))
    for kind in transformers.AutoModel, transformers.AutoModelForSequenceClassification:
        assert_near(*(each(batch()["input_ids"])[:1] for each in pair(kind=kind)))


def test_refusals_change_nothing():
    with pytest.raises(TypeError, match="Linear"):
        sw.patch(torch.nn.Linear(2, 2))
    with pytest.raises(ValueError, match="'olmo2'"):
        sw.patch(small_model("olmo2"))

    other_norm, wrapped = small_model(), small_model()
    other_norm.model.norm = torch.nn.RMSNorm(32)
    wrapped.model.layers[1].forward = lambda x, **_: x
    for model, cause in [
        (small_model(hidden_act="relu"), "layers.0.mlp has the activation ReLU"),
        (other_norm, "model.norm is a torch.nn.modules.normalization.RMSNorm"),
        (wrapped, "layers.1 has had its forward replaced"),
    ]:
        classes = [type(each) for each in model.modules()]
        with pytest.raises(ValueError, match=cause):
            sw.patch(model)
        assert [type(each) for each in model.modules()] == classes

    patch = sw.patch(model := small_model())
    model.forward = torch.no_grad()(model.forward)
    with pytest.raises(ValueError, match="wrapped since"):
        patch.undo()
