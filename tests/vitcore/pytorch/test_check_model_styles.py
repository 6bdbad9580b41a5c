"""`check_model` on the mutation benchmark's models, each with one edit of its source."""

import re
from pathlib import Path

import pytest
import timm

import vitcore
from benchmarks.mutations.runner import build_module, read_style, run_style
from benchmarks.mutations.styles import HELD_OUT_STYLES, TUNING_STYLES
from vitcore.checks.model_bugs import get_generic_bug
from vitcore.pytorch import checking

SOFTMAX = "scores.softmax(dim=-1)"
ATTENTION_SUM = "x = x + self.attn(self.norm1(x))"
MLP_SUM = "return x + self.fc2(self.act(self.fc1(self.norm2(x))))"
TABLE = "torch.zeros(1, 17, WIDTH)"


def check_edited_style(style, *replacements):
    source = read_style(style)
    for old_code, new_code in zip(replacements[::2], replacements[1::2]):
        assert old_code in source
        source = source.replace(old_code, new_code)
    module, image_size = build_module(source)
    diagnosis = vitcore.check_model(module, image=image_size)
    assert "{" not in diagnosis.summary
    return diagnosis


@pytest.mark.parametrize("style", TUNING_STYLES + HELD_OUT_STYLES)
def test_check_model_correct_style_passes(style):
    diagnosis = check_edited_style(style)
    assert diagnosis.ok, diagnosis.summary


@pytest.mark.parametrize(
    "softmax",
    ["scores.exp() / scores.exp().sum(-1)[..., None]", "scores.log_softmax(-1).exp()"],
)
def test_check_model_handwritten_softmax_passes(softmax):
    assert check_edited_style("fused_qkv", SOFTMAX, softmax).ok


@pytest.mark.parametrize(
    "name", ["eva02_tiny_patch14_224", "deit_tiny_distilled_patch16_224", "beit_base_patch16_224"]
)
def test_check_model_timm_variant_passes(name):
    module = timm.create_model(name, img_size=(16, 24), patch_size=8, depth=1, embed_dim=48)
    assert vitcore.check_model(module).ok


@pytest.mark.parametrize(
    "style, replacements, expected_fault, expected_text",
    [
        ("fused_qkv", (SOFTMAX, f"{SOFTMAX}.softmax(-1)"), "double softmax", "twice"),
        ("fused_qkv", (SOFTMAX, f"{SOFTMAX}.detach()"), "no gradient", "detach"),
        ("fused_qkv", (SOFTMAX, "scores.sigmoid()"), "no softmax", "no softmax"),
        ("fused_qkv", ("weights @ v", "weights @ k"), "q, k and v", "The values"),
        ("fused_qkv", ("@ k.", "@ q."), "q, k and v", "The keys"),
        ("fused_qkv", (TABLE, "torch.zeros(1, 1, WIDTH)"), "positions", "a row for each token"),
        ("fused_qkv", ("x + self.pos_embed", "x * self.pos_embed"), "positions", "multiply"),
        (
            "fused_qkv",
            ("+ self.pos_embed", "+ self.pos_embed[:, torch.arange(17) // 2]"),
            "positions",
            "same position",
        ),
        (
            "fused_qkv",
            (TABLE, "torch.zeros(8, 17, WIDTH)", "+ self.pos_embed", "+ self.pos_embed[: len(x)]"),
            "batch",
            "index in the batch",
        ),
        ("fused_qkv", ("[:, 0])", "[:, 0]).squeeze()"), "batch", "first axis"),
        (
            "fused_qkv",
            (ATTENTION_SUM, "x = x + x + self.attn(self.norm1(x))"),
            "residual",
            "added twice",
        ),
        (
            "fused_qkv",
            (ATTENTION_SUM, "x = self.norm1(x); x = x + self.attn(x)"),
            "residual",
            "starts after the norm",
        ),
        (
            "fused_qkv",
            (ATTENTION_SUM, "self.attn(self.norm1(x))"),
            "no attention",
            "result of any attention",
        ),
        (
            "fused_qkv",
            (MLP_SUM, "return x + self.act(self.fc2(self.act(self.fc1(self.norm2(x)))))"),
            "activation",
            "ends on",
        ),
        ("fused_qkv", ("self.blocks(x)", "self.blocks(self.blocks(x))"), "shared", "applied again"),
        ("einsum_handwritten", ("bhij,bjhd->bihd", "bhij,bihd->bihd"), "no attention", "key axis"),
        (
            "einsum_handwritten",
            ("bihd,bjhd->bhij", "bihd,bjhe->bhij"),
            "no attention",
            "queries and the keys",
        ),
        (
            "einsum_handwritten",
            ("exponentials.sum(-1", "exponentials.sum(-2"),
            "softmax axis",
            "wrong axis",
        ),
        ("einsum_handwritten", ("x.mean(-1", "x.mean(1"), "norm axis", "across tokens"),
        ("einsum_handwritten", ("1e-5).sqrt()", "1e-5)"), "norm", "neither LayerNorm"),
        (
            "einsum_handwritten",
            ("torch.ones(WIDTH)", "torch.zeros(WIDTH)"),
            "zero gain",
            "all zeros",
        ),
        ("einsum_handwritten", ("math.sqrt(2)", "2"), "activation", "neither GELU"),
        ("einsum_handwritten", ("x.mean(1)", "x[:, 1:].mean(1)"), "pooling", "11 of the 12"),
        ("head_loop", ("tokens[:, 0] =", "tokens[:, 1] ="), "no gradient", "cls_token"),
        ("encoder_layers", ("tokens.transpose(1, 2)", "tokens"), "pooling", "features"),
        ("einops_rotary", ("apply_rope(k)", "k"), "rotation", "Only one"),
        ("einops_rotary", ("(k), v,", "(k), apply_rope(v),"), "rotation", "values"),
        ("einops_rotary", ("cos - second", "cos + second"), "rotary pairs", "length"),
        (
            "einops_rotary",
            (
                "ANGLES.cos(), ANGLES.sin()",
                "ANGLES[:, [0, 1] * 2].cos(), ANGLES[:, [0, 1] * 2].sin()",
            ),
            "positions",
            "same rotation",
        ),
        (
            "einops_rotary",
            ("F.silu(self.gate(normalized)) *", "F.silu(self.gate(normalized)) +"),
            "activation",
            "second projection",
        ),
        ("fused_qkv", (" + self.pos_embed", ""), "positions", "cannot tell where"),
        ("einsum_handwritten", ("* self.weight", "+ self.weight"), "gain and bias", "as a bias"),
        ("einsum_handwritten", ("* self.weight", "/ self.weight"), "gain and bias", "divided"),
        ("separate_projections", ("gamma1 *", "gamma1 +"), "gain and bias", "as a bias"),
        ("raw_parameters", ("+ self.bias", "* self.bias"), "gain and bias", "scales"),
        ("raw_parameters", ("+ self.bias", "+ self.bias + self.bias"), "gain and bias", "twice"),
        ("raw_parameters", ("+ self.bias", "* self.b", ".bias", ".b"), "zero gain", "all zeros"),
        ("raw_parameters", ("+ 1e-6", "* 1e-6"), "norm", "1e+03 times"),
        ("fused_qkv", (TABLE, "torch.zeros(1, 17, 1)"), "positions", "one number"),
        (
            "fused_qkv",
            ("+ self.pos_embed", "+ self.pos_embed[:, [0] * 17]"),
            "positions",
            "indices",
        ),
        (
            "fused_qkv",
            (" + self.pos_embed", "", "self.norm(x)", "self.norm(x + self.pos_embed)"),
            "positions",
            "too late",
        ),
        (
            "fused_qkv",
            ("self.blocks(x)", "[block(x) for block in self.blocks][-1]"),
            "no gradient",
            "discarded",
        ),
        (
            "fused_qkv",
            ("self.blocks(x)", "self.blocks(x.reshape(17, len(x), -1).transpose(0, 1))"),
            "batch",
            "different images",
        ),
        (
            "einsum_handwritten",
            ("unfold(3, 4, 4)", "unfold(3, 4, 1)[:, :, :, :4]"),
            "patches",
            "slice the patches",
        ),
    ],
)
def test_check_model_edited_style_reports_true_cause(
    style, replacements, expected_fault, expected_text
):
    diagnosis = check_edited_style(style, *replacements)
    assert diagnosis.faults == (expected_fault,), diagnosis.summary
    assert expected_text in diagnosis.summary


@pytest.mark.parametrize(
    "replacements",
    [
        ("(weights @ v)", "(weights[..., None] * v[:, :, None]).sum(-2)"),
        (
            ATTENTION_SUM,
            "y = self.attn(self.norm1(x))",
            "return x + self.fc2",
            "return x + y + self.fc2",
        ),
        ("nn.Conv2d(3, WIDTH, 4, 4)", "nn.Conv2d(3, WIDTH, 6, 4, 1)"),
        ("self.norm(x)[:, 0]", "self.norm(x)"),
    ],
    ids=["broadcast product", "parallel branches", "overlapping patches", "no pooling"],
)
def test_check_model_unverifiable_design_is_inconclusive(replacements):
    diagnosis = check_edited_style("fused_qkv", *replacements)
    assert diagnosis.status == "inconclusive", diagnosis.summary
    assert "No fault was found" not in diagnosis.summary


@pytest.mark.parametrize("axis, expected_status", [(-1, "passed"), (-2, "inconclusive")])
def test_check_model_softmax_normalized_after_values_passes_only_over_keys(axis, expected_status):
    normalized_product = f"(weights @ v / weights.sum({axis})[..., None])"
    replacements = (SOFTMAX, "scores.exp()", "(weights @ v)", normalized_product)
    diagnosis = check_edited_style("fused_qkv", *replacements)
    assert diagnosis.status == expected_status, diagnosis.summary


@pytest.mark.parametrize(
    "exponent, columns, expected_status, expected_text",
    [
        ("i / WIDTH", "a.sin(), a.cos()", "passed", ""),
        ("i", "a.sin(), a.cos()", "failed", "not divided by D"),
        ("i // WIDTH", "a.sin(), a.cos()", "failed", "frequencies are equal"),
        ("i / WIDTH", "a.cos(), 0 * a", "failed", "overwrite"),
        ("i / WIDTH", "a.sin(), a.sin()", "failed", "one cosine"),
        ("-i / WIDTH", "a.sin(), a.cos()", "inconclusive", "sign"),
        ("i / WIDTH", "a.sin(), a", "inconclusive", "neither learned"),
    ],
)
def test_check_model_sinusoidal_table_is_verified(
    exponent, columns, expected_status, expected_text
):
    table_code = (
        f"i = torch.arange(0, WIDTH, 2); a = torch.arange(17)[:, None] / 1e4 ** ({exponent})\n"
        f"TABLE = torch.cat([{columns}], 1)\nclass ViT"
    )
    replacements = (f"nn.Parameter({TABLE})", "nn.Buffer(TABLE)", "class ViT", table_code)
    diagnosis = check_edited_style("fused_qkv", *replacements)
    assert diagnosis.status == expected_status and expected_text in diagnosis.summary


def test_check_model_sdpa_dropout_in_eval_names_dropout_p():
    diagnosis = check_edited_style("einops_rotary", "(k), v,", "(k), v, dropout_p=0.1,")
    assert diagnosis.faults == ("dropout in eval",) and "dropout_p" in diagnosis.findings[0].fix


def test_get_generic_bug_names_used_by_checks_have_no_placeholder():
    sources = "".join(path.read_text() for path in Path(checking.__file__).parent.glob("*.py"))
    assert "MODEL_BUGS" not in sources
    bug_names = re.findall(r'(?:add_known_bug|get_generic_bug)\(\s*"(.+?)"', sources)
    assert "positions not added" in bug_names
    for bug in map(get_generic_bug, bug_names):
        assert "{" not in bug.cause + bug.correct_code


def test_check_model_zero_layer_scale_passes():
    assert check_edited_style("separate_projections", "1e-5", "0.0").ok


def test_check_model_head_without_features_is_inconclusive():
    diagnosis = check_edited_style("head_loop", "range(0, WIDTH,", "range(0, WIDTH + 1,")
    assert diagnosis.status == "inconclusive", diagnosis.summary


def test_check_model_sampled_mutants_do_not_pass():
    diagnoses = run_style("einops_rotary", sample_size=20).diagnoses
    assert len(diagnoses) == 20
    assert [description for description, diagnosis in diagnoses if diagnosis.ok] == []
