"""`check_model` on code that runs only in training mode."""

import pytest

from tests.vitcore.pytorch.test_check_model_styles import SOFTMAX, check_edited_style

BRANCH = "self.attn(self.norm1(x))"
SUM = f"x + {BRANCH}"
LOGITS = "self.head(self.norm(x)[:, 0])"
IMAGE_MASK = "(torch.rand(len(x), 1, 1) >= 0.1)"


def check_training_edit(eval_code, training_code):
    """Check a ViT that evaluates `training_code`, a function of y = `eval_code`, in training."""
    expression = f"(lambda y: {training_code} if self.training else y)({eval_code})"
    return check_edited_style("fused_qkv", eval_code, expression)


@pytest.mark.parametrize(
    "eval_code, training_code",
    [
        (BRANCH, "nn.Dropout(0.1, inplace=True)(y)"),
        (BRANCH, "torch.native_dropout(y, 0.1, True)[0]"),
        (BRANCH, f"y * {IMAGE_MASK} / 0.9"),
        (BRANCH, "y.div(0.9) * (0.9 + torch.rand(len(y), 1, 1)).floor_()"),
        (BRANCH, "y * y.new_empty(len(y), 1, 1).bernoulli_(0.5).div_(0.5)"),
        (BRANCH, "y * torch.bernoulli(torch.full((len(y), 1, 1), 0.8)) / 0.8"),
        (BRANCH, "y * torch.dropout(y.new_ones(len(y), 1, 1), 0.1, True)"),
        (BRANCH, "y.masked_fill(torch.rand_like(y) < 0.1, 0) / 0.9"),
        (BRANCH, "torch.where(torch.rand_like(y) > 0.1, y / 0.9, 0)"),
        (SOFTMAX, "torch.dropout(y, 0.1, True)"),
        ("self.norm(x)[:, 0]", "torch.dropout(y, 0.1, True)"),
    ],
)
def test_check_model_valid_dropout_passes(eval_code, training_code):
    diagnosis = check_training_edit(eval_code, training_code)
    assert diagnosis.ok, diagnosis.summary


def test_check_model_dropout_on_parameter_passes():
    dropout_code = "+ torch.dropout(self.pos_embed, 0.1, self.training)"
    assert check_edited_style("fused_qkv", "+ self.pos_embed", dropout_code).ok


@pytest.mark.parametrize(
    "eval_code, training_code, expected_fault, expected_text",
    [
        (BRANCH, f"y * {IMAGE_MASK}", "dropout scale", "by 0.9,"),
        (BRANCH, f"y * ~{IMAGE_MASK} / 0.9", "dropout scale", "zeroes 90%"),
        (BRANCH, "nn.Dropout1d(0.1)(y)", "dropout axis", "(2, 17, 1)"),
        (BRANCH, "y * (torch.rand(y.shape[1:]) > 0.1) / 0.9", "dropout axis", "broadcast"),
        (BRANCH, "(torch.dropout(y, 0.1, True), y)[1]", "dropout position", "discarded"),
        (SUM, f"y * {IMAGE_MASK} / 0.9", "dropout position", "residual stream"),
        (SOFTMAX, "torch.dropout(scores, 0.1, True).softmax(-1)", "dropout position", "before"),
        (LOGITS, "torch.dropout(y, 0.1, True)", "dropout position", "logits"),
        (BRANCH, "0.9 * y + 0.1 * y.roll(1, 0)", "batch", "training mode"),
        (BRANCH, "y * torch.ones(7)", "training mode", "RuntimeError"),
    ],
)
def test_check_model_training_bug_reports_true_cause(
    eval_code, training_code, expected_fault, expected_text
):
    diagnosis = check_training_edit(eval_code, training_code)
    assert diagnosis.faults == (expected_fault,), diagnosis.summary
    assert expected_text in diagnosis.summary


@pytest.mark.parametrize(
    "training_code",
    [
        "y + 0.1 * torch.randn_like(y)",
        "(y if torch.rand(1) < 2 else 0)",
        "(y if __import__('random').random() < 2 else 0)",
        "y.tanh()",
        "y.detach()",
    ],
)
def test_check_model_unknown_training_operation_is_inconclusive(training_code):
    diagnosis = check_training_edit(BRANCH, training_code)
    assert diagnosis.status == "inconclusive" and "training mode" in diagnosis.summary
