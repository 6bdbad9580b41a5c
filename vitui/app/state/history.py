"""The settings of a session's history entries. `js/history.js` writes them to the browser's."""

import secrets
from dataclasses import dataclass, field
from urllib.parse import parse_qsl, urlencode

_MAX_SNAPSHOTS = 100  # browsers keep 50 entries


@dataclass
class History:
    """Snapshots by entry ID. An entry's URL lacks a change if the user left before the reply."""

    page_path: str | None = None
    entry_id: str = ""
    previous_entry_id: str = ""
    request_number: int = 0  # of the last Back or Forward
    _requested_entry: tuple[str, str] | None = None
    _queries: dict[str, str] = field(default_factory=dict)  # by entry ID

    def request_entry(self, request: object) -> None:
        """Record the Back or Forward in `request`, for the next `open_page`."""
        match request:
            case {"number": int(number), "id": str(entry_id), "query": str(query)}:
                self.request_number, self._requested_entry = number, (entry_id, query)

    def open_page(
        self, page_path: str, last_params: dict[str, str], url_params: dict[str, str] | None
    ) -> dict[str, str] | None:
        """Return the parameters to load, if any. Save `last_params` if the entry changes.

        `url_params` is None unless the browser has just arrived at its URL.
        """
        requested_entry, self._requested_entry = self._requested_entry, None
        if requested_entry or url_params is not None or page_path != self.page_path:
            self._queries[self.entry_id] = urlencode(last_params)
            self._queries = dict([*self._queries.items()][-_MAX_SNAPSHOTS:])
            self.previous_entry_id, self.entry_id = self.entry_id, secrets.token_hex(8)
        self.page_path = page_path
        if not requested_entry:
            return url_params
        self.entry_id, query = requested_entry
        return dict(parse_qsl(self._queries.get(self.entry_id, query), keep_blank_values=True))

    def describe_entry(self, query_params: dict[str, str]) -> dict[str, object]:
        return {
            "id": self.entry_id,
            "path": self.page_path,
            "query": urlencode(query_params),
            "previous_id": self.previous_entry_id,
            "previous_query": self._queries.get(self.previous_entry_id, ""),
            "request_number": self.request_number,
        }
