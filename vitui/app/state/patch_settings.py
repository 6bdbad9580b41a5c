"""Patch and token index settings, which are remapped when the grid or crop changes."""

from dataclasses import dataclass

from vitui.app.state.coordinates import PatchCoordinates
from vitui.app.state.session_state import get_settings_store
from vitui.app.state.setting_types import IntSetting


@dataclass(frozen=True)
class PatchIndexSetting(IntSetting):
    """A patch index, remapped to the same image position on a new grid."""

    is_image_specific = True

    def get_patch_index(self, coordinates: PatchCoordinates, default: int | None = None) -> int:
        """Return the index in `coordinates`. If `default` is None, it is the center patch."""
        grid = coordinates.grid
        default = grid.center_patch_index if default is None else default
        self.bind_coordinates(coordinates)
        return self._read_value(default, lambda patch_index: patch_index < grid.patch_count)

    def predict_patch_index(self, coordinates: PatchCoordinates, default: int) -> int:
        """Return the index that the value would be remapped to in `coordinates`. Change nothing."""
        original = get_settings_store().get_original_value(self.key)
        if not original or original[1].image_key != coordinates.image_key:
            return default
        serialized_value = self._remap_text(*original, coordinates)
        return default if serialized_value is None else int(serialized_value)

    def _remap_text(
        self, serialized_value: str, source: PatchCoordinates, target: PatchCoordinates
    ) -> str | None:
        patch_index = source.map_patch_index(target, self._parse_text(serialized_value) or 0)
        return None if patch_index is None else str(patch_index)


@dataclass(frozen=True)
class TokenIndexSetting(IntSetting):
    """A token index. Patch tokens are remapped by image position; prefix tokens keep the index."""

    is_image_specific = True

    def _remap_text(
        self, serialized_value: str, source: PatchCoordinates, target: PatchCoordinates
    ) -> str | None:
        token_index = self._parse_text(serialized_value) or 0
        if token_index < source.grid.first_patch_index:
            return serialized_value if token_index < target.grid.first_patch_index else None
        patch_index = source.map_patch_index(target, token_index - source.grid.first_patch_index)
        return None if patch_index is None else str(target.grid.first_patch_index + patch_index)


@dataclass(frozen=True)
class PairedPatchIndexSetting(PatchIndexSetting):
    """An index into the concatenated patches of two images. Only the first image is remapped."""

    def _remap_text(
        self, serialized_value: str, source: PatchCoordinates, target: PatchCoordinates
    ) -> str | None:
        if (self._parse_text(serialized_value) or 0) >= source.grid.patch_count:
            return None
        return super()._remap_text(serialized_value, source, target)
