import copy
import random
from dataclasses import replace

import numpy as np
import pytest
import timm
import torch
import torchvision
import transformers
import vit_pytorch
from safetensors.torch import load_file

import vitcore
from tests.vitcore.pytorch.custom_vit import ViT
from vitcore.checkpoints.hub import resolve_checkpoint
from vitcore.checks import model_bugs
from vitcore.checks.logits import compute_probe_output, diagnose_output, make_probe_pixels
from vitcore.model.weights import Norm

VIT_PYTORCH_OPTIONS = {"image_size": 32, "patch_size": 4, "num_classes": 10}
TRANSFORMERS_OPTIONS = {
    "image_size": 32,
    "patch_size": 4,
    "hidden_size": 32,
    "num_hidden_layers": 2,
    "num_attention_heads": 2,
}
LIBRARY_MODEL_FACTORIES = {
    "timm": lambda: timm.create_model("vit_tiny_patch16_224", img_size=32, patch_size=4, depth=3),
    "timm, registers": lambda: timm.create_model(
        "vit_small_patch14_reg4_dinov2", img_size=32, patch_size=4, depth=2
    ),
    "timm, attention pooling": lambda: timm.create_model(
        "vit_base_patch16_siglip_224", img_size=32, patch_size=4, depth=2, embed_dim=96
    ),
    "torchvision": lambda: torchvision.models.VisionTransformer(32, 4, 2, 4, 32, 64),
    "transformers": lambda: transformers.ViTForImageClassification(
        transformers.ViTConfig(**TRANSFORMERS_OPTIONS)
    ),
    "transformers, no head": lambda: transformers.ViTModel(
        transformers.ViTConfig(**TRANSFORMERS_OPTIONS)
    ),
    "vit-pytorch": lambda: vit_pytorch.ViT(
        **VIT_PYTORCH_OPTIONS, dim=64, depth=2, heads=3, mlp_dim=64, dropout=0.1
    ),
    "vit-pytorch, simple": lambda: vit_pytorch.SimpleViT(
        **VIT_PYTORCH_OPTIONS, dim=64, depth=2, heads=2, mlp_dim=64
    ),
}


@pytest.mark.parametrize(
    "style",
    ["", "unfold", "einops", "fused", "mha", "layer", "mean", "head list", "post-norm", "relu"],
)
def test_check_model_correct_implementation_passes(style):
    diagnosis = vitcore.check_model(ViT(style), image=32, patch=4)
    assert diagnosis.ok and not diagnosis.unchecked, diagnosis.summary
    expected_difference_count = {"layer": 2, "mean": 1, "post-norm": 1, "relu": 1}.get(style, 0)
    assert len(diagnosis.differences) == expected_difference_count, diagnosis.summary


@pytest.mark.parametrize("model_name", LIBRARY_MODEL_FACTORIES)
def test_check_model_library_model_passes(model_name):
    diagnosis = vitcore.check_model(LIBRARY_MODEL_FACTORIES[model_name](), image=32, patch=4)
    assert diagnosis.ok, diagnosis.summary


@pytest.mark.parametrize("pooling", ["", "mean"])
@pytest.mark.parametrize(
    "bug, expected_fault, expected_location",
    [
        ("flat", "patches", "own forward"),
        ("conv", "convolution reshape", ""),
        ("split", "heads split", "blocks.0.attn"),
        ("split+fused", "heads split", "blocks.0.attn"),
        ("no transpose+merge", "heads split", "blocks.0.attn"),
        ("merge", "heads merged", "blocks.0.attn"),
        ("mha+batch", "batch_first", "blocks.0.attn"),
        ("layer+batch", "batch_first", "self_attn"),
        ("mask", "mask", "blocks.0.attn and 3 more"),
        ("mask+fused", "mask", "blocks.0.attn"),
        ("axis", "softmax axis", "blocks.0.attn"),
        ("no scale", "missing scale", "blocks.0.attn"),
        ("scale", "wrong scale", "blocks.0.attn"),
        ("no positions", "positions", "pos_embed"),
        ("no skip", "residual", "blocks.0"),
        ("no mlp skip", "residual", "blocks.0"),
        ("dropout", "dropout in eval", "blocks.0"),
        ("softmax", "softmax on output", ""),
        ("list", "unregistered", "blocks"),
        ("shared", "shared", "blocks"),
        ("unused", "no gradient", "unused_layer.weight"),
        ("linear", "no activation", "blocks.0"),
        ("fresh", "unregistered", "own forward"),
        ("detach", "no gradient", ""),
    ],
)
def test_check_model_single_bug_reports_fault_and_location(
    bug, expected_fault, expected_location, pooling
):
    diagnosis = vitcore.check_model(ViT(*bug.split("+"), pooling), image=32, patch=4)
    secondary_faults = (
        {"CLS", "dropout in eval"}
        if bug == "list" or expected_fault in ("mask", "batch_first")
        else set()
    )
    assert expected_fault in diagnosis.faults and set(diagnosis.faults) <= {
        expected_fault,
        *secondary_faults,
    }, diagnosis.summary
    assert any(expected_location in finding.location for finding in diagnosis.findings), (
        diagnosis.summary
    )
    assert all(finding.fix for finding in diagnosis.findings), diagnosis.summary


@pytest.mark.parametrize("bug", ["stale", "last"])
def test_check_model_incorrect_readout_reports_cls(bug):
    assert vitcore.check_model(ViT(bug), image=32).faults == ("CLS",)


def test_check_model_multiple_bugs_reports_all():
    diagnosis = vitcore.check_model(ViT("flat", "no scale", "merge", "softmax"), image=32)
    assert set(diagnosis.faults) == {
        "patches",
        "missing scale",
        "heads merged",
        "softmax on output",
    }


def test_check_model_training_module_preserves_state():
    module = ViT("dropout")
    module(torch.ones(2, 3, 32, 32))
    module.blocks[1].eval()
    initial_state_dict = copy.deepcopy(module.state_dict())
    rng_states = (torch.get_rng_state(), random.getstate())
    with torch.no_grad():
        assert vitcore.check_model(module, image=32).faults == ("dropout in eval",)
    assert all(
        torch.equal(initial_state_dict[key], tensor) for key, tensor in module.state_dict().items()
    )
    assert module.training and not module.blocks[1].training and module.head.weight.grad is None
    assert torch.equal(rng_states[0], torch.get_rng_state()) and rng_states[1] == random.getstate()


def test_check_model_resnet_reports_no_attention():
    assert vitcore.check_model(torchvision.models.resnet18(), image=32).faults == ("no attention",)


def test_check_model_mismatched_image_size_raises():
    with pytest.raises(vitcore.InputError, match="Check image="):
        vitcore.check_model(ViT(), image=64)


@pytest.fixture(scope="module")
def tiny_model():
    return vitcore.load("vit-tiny")


def build_pretrained_module(*bugs, omitted_key=""):
    module = ViT(
        *bugs, image_size=224, patch_size=16, width=192, depth=12, head_count=3, class_count=1000
    )
    checkpoint = load_file(resolve_checkpoint("vit-tiny") / "model.safetensors")
    state_dict = {
        key.replace("patch_embed.proj", "embed"): tensor
        for key, tensor in checkpoint.items()
        if key != omitted_key
    }
    module.load_state_dict(state_dict, strict=not omitted_key)
    return module.eval()


@pytest.mark.parametrize("style", ["", "fused", "einops"])
def test_check_model_against_matching_reference_passes(tiny_model, style):
    diagnosis = vitcore.check_model(build_pretrained_module(style), against=tiny_model)
    assert diagnosis.ok and "float32's rounding" in diagnosis.summary, diagnosis.summary


@pytest.mark.parametrize(
    "bugs, expected_faults, expected_step_name",
    [
        ("epsilon", "epsilon", "1.attention.norm"),
        ("tanh", "tanh GELU", "1.mlp.gelu"),
        ("relu", "ReLU", "1.mlp.gelu"),
        ("post-norm", "post-norm", "1.attention.norm"),
        ("last", "CLS last", "+positions"),
        ("flat", "patches", "tokens"),
        ("conv", "convolution reshape", "+positions"),
        ("split", "heads split", "1.attention.weights"),
        ("merge", "heads merged", "1.attention.out"),
        ("no scale", "missing scale", "1.attention.weights"),
        ("axis", "softmax axis", "1.attention.weights"),
        ("swap", "q and k swapped", "1.attention.weights"),
        ("no skip", "residual", "1.attention.sum"),
        ("softmax", "softmax on output", "logits"),
        ("scale+tanh+epsilon", "epsilon+wrong scale+tanh GELU", "1.attention.norm"),
    ],
)
def test_check_model_against_reference_reports_bug_and_step(
    tiny_model, bugs, expected_faults, expected_step_name
):
    diagnosis = vitcore.check_model(build_pretrained_module(*bugs.split("+")), against=tiny_model)
    assert set(diagnosis.faults) == set(expected_faults.split("+")), diagnosis.summary
    assert f"differs is {expected_step_name}." in diagnosis.summary, diagnosis.summary


def test_check_model_head_norm_with_own_epsilon_is_compared_separately(tiny_model):
    module = build_pretrained_module()
    module.head = torch.nn.Sequential(torch.nn.LayerNorm(192, 1e-3), module.head)
    model = replace(tiny_model, weights=replace(tiny_model.weights, head_layers=(Norm(1e-3),)))
    assert vitcore.check_model(module, against=model).ok
    module.head[0].eps = 1e-6
    diagnosis = vitcore.check_model(module, against=model)
    assert diagnosis.faults == ("epsilon",) and diagnosis.findings[0].location == "head.0"


def test_check_model_against_reference_batch_dependence_reports_batch(tiny_model):
    module = build_pretrained_module()
    module.head.register_forward_hook(lambda _, __, logits: logits.flip(0).roll(1, 0))
    assert vitcore.check_model(module, against=tiny_model).faults == ("batch",)


def test_check_model_mismatched_head_count_reports_heads(tiny_model):
    module = build_pretrained_module()
    for block in module.blocks:
        block.attn.head_count = 6
    assert vitcore.check_model(module, against=tiny_model).faults == ("heads",)


def test_check_model_unloaded_tensor_reports_weights(tiny_model):
    diagnosis = vitcore.check_model(
        build_pretrained_module(omitted_key="blocks.4.mlp.fc2.weight"), against=tiny_model
    )
    assert diagnosis.faults == ("weights",) and "5.mlp.out" in diagnosis.summary, diagnosis.summary


def test_diagnose_output_buggy_logits_reports_faults(tiny_model):
    bug_names = [
        "",
        *(
            bug_name
            for bug_name, bug in model_bugs.get_model_bugs(tiny_model).items()
            if not bug.is_random
        ),
    ]
    outputs_by_bug = {
        bug_name: compute_probe_output(tiny_model, bug_name) for bug_name in bug_names
    }
    probe_tensor = torch.from_numpy(np.moveaxis(make_probe_pixels(tiny_model), -1, 0)[None].copy())
    faults_by_bugs = {
        "": (),
        "epsilon": ("epsilon",),
        "mask": ("batch_first", "mask"),
        "shared": ("shared",),
        "no scale": ("missing scale",),
        "tanh+relu+axis": ("differs",),
    }
    for bugs, expected_faults in faults_by_bugs.items():
        logits = build_pretrained_module(*bugs.split("+"))(probe_tensor).detach().numpy()
        assert sorted(diagnose_output(tiny_model, logits, outputs_by_bug).faults) == list(
            expected_faults
        ), bugs
