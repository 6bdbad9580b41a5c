"""Faults that map pixel values in a way that no mean and std can express."""

from itertools import permutations

import numpy as np

from vitcore.arrays import Array
from vitcore.checks.diagnosis import Finding
from vitcore.checks.normalization import BGR_FINDING

LEVEL = 1 / 255
_MIN_SAMPLE_COUNT = 64
_MAX_SAMPLES_PER_BIN = 250
_MAX_RESIDUAL_RATIO = 0.5  # a fault must explain this much of the affine fit's RMSE
_MAX_UNEXPLAINED_FRACTION = 0.25  # RMSE over the standard deviation
_MIN_PHASE_COHERENCE = 0.8
_MIXING_CAUSE = (
    "{} has channels that are mixtures of R, G and B, as after a conversion to another color "
    "space, a change of saturation or hue, or a repeated channel."
)


def find_value_faults(reference_pixels: Array, actual_pixels: Array, subject: str) -> list[Finding]:
    """Return the findings for aligned (H, W, C) images, or [] if no known fault explains them.

    `reference_pixels` are in [0, 1]. `subject` names `actual_pixels` at the start of a sentence.
    """
    reference, actual = _sample_smooth_regions(reference_pixels, actual_pixels)
    if len(reference) < _MIN_SAMPLE_COUNT or not (
        np.ptp(reference, axis=0).all() and np.ptp(actual, axis=0).any()
    ):
        return []
    actual = actual * reference.std(axis=0).mean() / actual.std(axis=0).mean()
    orders: list[tuple[list[Finding], Array]] = [([], reference)]
    if reference.shape[1] == 3:
        orders.append(([BGR_FINDING], reference[:, ::-1]))
    affine_rmse, order_findings, ordered_reference = _select_order(orders, actual, bin_count=1)
    max_rmse = _MAX_UNEXPLAINED_FRACTION * reference.std(axis=0).mean()
    if _is_inverted(ordered_reference, actual, max_rmse):
        cause = (
            f"{subject} is a negative of the image, as after 1 − x, mean − x, or a uint8 array "
            "that overflows when multiplied by 255."
        )
        return [*order_findings, Finding("inverted", cause)]
    is_constant = np.ptp(actual, axis=0) == 0
    if is_constant.any() and affine_rmse < 2 * LEVEL:
        cause = f"{subject} has a constant channel, at index {is_constant.argmax()}."
        return [Finding("channels", cause)]
    if affine_rmse > LEVEL:
        for findings, samples in orders:
            if _is_wrapped(samples, actual, _MAX_RESIDUAL_RATIO * affine_rmse):
                cause = (
                    f"{subject} wraps around: values outside an 8-bit integer's range were cast to "
                    "it or overflowed, as when ToPILImage or astype(uint8) follows normalization."
                )
                fix = "Convert to float32 before any arithmetic, and do not cast back."
                return [*findings, Finding("wrap-around", cause, fix)]
        curve_rmse, curve_findings, curve_reference = _select_order(orders, actual, bin_count=64)
        design_matrix = np.column_stack([reference, np.ones(len(reference))])
        mixing_matrix = np.linalg.lstsq(design_matrix, actual)[0]
        mixing_rmse = compute_rms(actual - design_matrix @ mixing_matrix)
        if min(curve_rmse, mixing_rmse) < min(max_rmse, _MAX_RESIDUAL_RATIO * affine_rmse):
            if mixing_rmse < curve_rmse:
                return [_describe_mixing(reference, actual, mixing_rmse, subject)]
            finding = _describe_curve(curve_reference, actual, curve_rmse, subject)
            if curve_findings and finding.fault == "tone curve":  # in HSV, V is often R
                return [Finding("color", _MIXING_CAUSE.format(subject))]
            return [*curve_findings, finding]
    return []


def compute_local_range(pixels: Array) -> Array:
    """Return (H − 2, W − 2): the maximum difference between a pixel and its four neighbors."""
    center = pixels[1:-1, 1:-1]
    neighbors = (pixels[:-2, 1:-1], pixels[2:, 1:-1], pixels[1:-1, :-2], pixels[1:-1, 2:])
    differences = np.maximum.reduce([np.abs(neighbor - center) for neighbor in neighbors])
    return np.maximum.reduce(list(np.moveaxis(differences, -1, 0)))


def _sample_smooth_regions(reference_pixels: Array, actual_pixels: Array) -> tuple[Array, Array]:
    """Return (N, C) samples of both images, stratified by brightness, away from edges.

    There, neither the resize filter nor a subpixel offset changes a value.
    """
    reference, actual = (
        pixels[1:-1, 1:-1].reshape(-1, pixels.shape[2])
        for pixels in (reference_pixels, actual_pixels)
    )
    sorted_indices = np.argsort(compute_local_range(reference_pixels), axis=None)
    bins = (reference.mean(axis=1) * 16).astype(int).clip(0, 15)[sorted_indices]
    indices_by_bin = (sorted_indices[bins == bin_index] for bin_index in range(16))
    smooth_halves = (indices[: len(indices) // 2] for indices in indices_by_bin)
    indices = np.concatenate(
        [half[:: 1 + len(half) // _MAX_SAMPLES_PER_BIN] for half in smooth_halves]
    )
    return reference[indices].astype(float), actual[indices].astype(float)


def compute_rms(values: Array) -> float:
    return float(np.sqrt(np.square(values).mean()))


def _fit_slopes(reference: Array, actual: Array) -> Array:
    centered_reference = reference - reference.mean(axis=0)
    return (centered_reference * actual).mean(axis=0) / (reference.var(axis=0) + 1e-30)


def _compute_fit_rmse(reference: Array, actual: Array, bin_count: int = 1) -> float:
    """Return the RMSE of a per-channel affine fit, plus an offset for each of `bin_count` bins."""
    residuals = actual - _fit_slopes(reference, actual) * reference
    bin_count = max(1, min(bin_count, len(reference) // 8))
    bins = (reference * bin_count).astype(int).clip(0, bin_count - 1)
    bins = (bins + bin_count * np.arange(reference.shape[1])).ravel()
    bin_means = np.bincount(bins, residuals.ravel()) / np.bincount(bins).clip(1)
    return compute_rms(residuals.ravel() - bin_means[bins])


def _select_order(
    orders: list[tuple[list[Finding], Array]], actual: Array, bin_count: int
) -> tuple[float, list[Finding], Array]:
    """Return (RMSE, findings, reference) for the channel order that fits `actual` best."""
    fits = [
        (_compute_fit_rmse(samples, actual, bin_count), findings, samples)
        for findings, samples in orders
    ]
    return min(fits, key=lambda fit: (fit[0] + 0.1 * LEVEL) * 1.2 ** len(fit[1]))


def _is_inverted(reference: Array, actual: Array, max_rmse: float) -> bool:
    is_positive = (reference > LEVEL).all(axis=1)  # an overflow maps x to 256 − x, but 0 to 0
    reference, actual = reference[is_positive], actual[is_positive]
    return (
        len(reference) >= _MIN_SAMPLE_COUNT
        and bool((_fit_slopes(reference, actual) < 0).all())
        and _compute_fit_rmse(reference, actual) < min(max_rmse, 0.25 * actual.std(axis=0).mean())
    )


def _is_wrapped(reference: Array, actual: Array, max_rmse: float) -> bool:
    """Return True if each channel of `actual` is affine in `reference`, modulo its own range."""
    frequencies = np.arange(-8, 8, 0.04)  # cycles over the reference's [0, 1]
    basis = np.exp(-2j * np.pi * np.outer(frequencies, np.arange(256) * LEVEL))
    has_wrapped_channel, channel_rmses = False, []
    for reference_values, actual_values in zip(reference.T, actual.T):
        cycles = (actual_values - actual_values.min()) / (np.ptp(actual_values) * 256 / 255 or 1)
        level_sums = np.zeros(256, complex)
        levels = np.rint(reference_values * 255).astype(int).clip(0, 255)
        np.add.at(level_sums, levels, np.exp(2j * np.pi * cycles))
        coherences = basis @ level_sums / len(cycles)
        best_index = np.abs(coherences).argmax()
        if np.abs(coherences[best_index]) < _MIN_PHASE_COHERENCE:
            return False
        phase = np.angle(coherences[best_index]) / (2 * np.pi)
        predicted_cycles = frequencies[best_index] * reference_values + phase
        wrap_counts = np.rint(predicted_cycles - cycles)
        # The margin excludes values at the limit, which an erased region has too.
        is_wrapped = np.abs(predicted_cycles - np.rint(np.median(wrap_counts)) - 0.5) > 0.52
        residuals = predicted_cycles - cycles - wrap_counts
        is_exact = np.abs(residuals) < 0.1
        has_wrapped_channel |= bool(
            (is_wrapped & is_exact).sum() > max(5, 0.6 * is_wrapped.sum())
            and np.ptp(levels[is_wrapped & is_exact]) > 2  # an erased region is constant
        )
        channel_rmses.append(compute_rms(residuals) * np.ptp(actual_values))
    return has_wrapped_channel and compute_rms(np.array(channel_rmses)) < max_rmse


def _describe_mixing(reference: Array, actual: Array, mixing_rmse: float, subject: str) -> Finding:
    rmse, order = min(
        (_compute_fit_rmse(reference[:, order], actual), order)
        for order in permutations(range(reference.shape[1]))
    )
    if rmse < 1.5 * mixing_rmse + LEVEL / 2:
        order_text = "".join("RGBA"[channel_index] for channel_index in order)
        cause = f"{subject} has its channels in the order {order_text}."
        return Finding("channel order", cause, "Reorder them to RGB.")
    return Finding("color", _MIXING_CAUSE.format(subject))


def _describe_curve(reference: Array, actual: Array, curve_rmse: float, subject: str) -> Finding:
    max_rmse = 1.5 * curve_rmse + LEVEL / 2
    is_interior = (actual > actual.min(axis=0)) & (actual < actual.max(axis=0))
    clipped_fit = actual.copy()
    for index in np.flatnonzero(is_interior.sum(axis=0) > 8):
        samples, values = (array[is_interior[:, index], index] for array in (reference, actual))
        line = _fit_slopes(samples, values) * (reference[:, index] - samples.mean()) + values.mean()
        clipped_fit[:, index] = line.clip(actual[:, index].min(), actual[:, index].max())
    if is_interior.mean() < 0.98 and compute_rms(actual - clipped_fit) < max_rmse:
        return Finding(
            "clipped",
            f"{subject} is clipped: values past a limit are all equal, as when clip(0, 1) follows "
            "normalization or a change of brightness.",
        )
    gamma_rmse, gamma = min(
        (_compute_fit_rmse(reference.clip(0) ** gamma, actual), gamma)
        for gamma in np.geomspace(0.2, 5, 101)
    )
    # The sRGB curve departs from a power law near black.
    if gamma_rmse < max(max_rmse, 0.25 * _compute_fit_rmse(reference, actual)):
        return Finding(
            "gamma",
            f"{subject} has its values raised to a power of about {gamma:.2g}, as by a gamma "
            "correction or a conversion between sRGB and linear light.",
        )
    return Finding(
        "tone curve",
        f"{subject} has its values mapped by a nonlinear curve, as by equalization, "
        "posterization or solarization.",
    )
